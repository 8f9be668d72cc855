// The client: its settings, its runs and its tool wrapper.
/** @import { GuardTool, RunIds, Settings } from '../types/index.js' */

const { ConfigurationError } = require('./errors.js')
const { enteredRun, Run } = require('./run.js')
const { toolGuard } = require('./tool.js')
const { Transport } = require('./transport.js')

class RunGuard {
  #transport

  /** @param {Settings} [settings] */
  constructor(settings = {}) {
    if (typeof settings !== 'object') {
      throw new ConfigurationError('RunGuard takes an object: new RunGuard({ url, key }).')
    }
    this.#transport = new Transport(settings)
  }

  /** @param {RunIds} [ids] */
  run(ids = {}) {
    if (typeof ids !== 'object')
      throw new ConfigurationError('run takes an object: guard.run({ sessionId }).')
    return new Run(this.#transport, ids)
  }

  flush() {
    return this.#transport.flush()
  }

  /** @type {GuardTool} */
  tool = toolGuard(() => {
    const run = enteredRun(this.#transport)
    if (run) return run
    throw new ConfigurationError(
      'A guarded tool was called outside a run. Call it inside guard.run({ sessionId }).enter(...), ' +
        'or bind it to its run with run.tool(...).',
    )
  })
}

module.exports = { RunGuard }
