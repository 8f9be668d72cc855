// One task of an agent: its questions, its reports, and how tools find it.
/** @import { Decision, GuardTool, Question, Report, RunIds } from '../types/index.js' */
/** @import { Transport } from './transport.js' */

const { AsyncLocalStorage } = require('node:async_hooks')
const { randomUUID } = require('node:crypto')
const { ConfigurationError, Tripped } = require('./errors.js')
const { toolGuard } = require('./tool.js')

/** @type {AsyncLocalStorage<{ run: Run, transport: Transport }[]>} */
const entered = new AsyncLocalStorage()

class Run {
  #transport
  /** @type {Map<string, string>} */
  #warnings = new Map()

  /**
   * @param {Transport} transport
   * @param {RunIds} ids
   */
  constructor(transport, { sessionId, runId, customerId }) {
    this.#transport = transport
    this.sessionId = sessionId ?? randomUUID()
    this.runId = runId ?? randomUUID()
    this.customerId = customerId
  }

  /** @type {GuardTool} */
  tool = toolGuard(() => this)

  /**
   * @template Value
   * @param {(run: Run) => Value} work
   * @returns {Value}
   */
  enter(work) {
    return entered.run([...(entered.getStore() ?? []), { run: this, transport: this.#transport }], work, this)
  }

  /** @param {Question} [question] */
  async check(question = {}) {
    return allowed(await this._ask(question))
  }

  /** @param {Report} report */
  async report(report) {
    return allowed(await this.#send(report))
  }

  popWarnings() {
    const messages = [...this.#warnings.values()]
    this.#warnings.clear()
    return messages
  }

  /**
   * Like `check`, but a refusal is returned.
   * @param {Question} question
   */
  _ask(question) {
    // Sending `callCount`, even 0, marks this as an action, so a halted run gets 409.
    return this.#send(question, { callCount: question.callCount ?? 0 })
  }

  /**
   * Never rejects, because the caller would lose its result. After a trip, the next call is refused.
   * @param {Report} report
   */
  async _record(report) {
    try {
      await this.#send(report)
    } catch (error) {
      this._log(`A tool's result or a model's usage was not reported. ${error}`)
    }
  }

  /** @param {string} message */
  _log(message) {
    this.#transport.log(message)
  }

  /** @param {string} message */
  _logOnce(message) {
    this.#transport.logOnce(message)
  }

  /**
   * @param {Question} fields
   * @param {Question} [more]
   */
  async #send(fields, more) {
    if (typeof fields !== 'object') {
      throw new ConfigurationError('check and report take an object, such as { toolName, toolArgs }.')
    }
    const { sessionId, runId, customerId } = this
    const decision = await this.#transport.ask({ sessionId, runId, customerId, ...fields, ...more })
    for (const { check, message } of decision.warnings) {
      // A warning about the request is meant for the programmer, not for the model.
      if (check === 'request') this._logOnce(message)
      else this.#warnings.set(check, message)
    }
    return decision
  }
}

/**
 * The innermost entered run. Given a transport, only the runs that use it count.
 * @param {Transport} [transport]
 */
function enteredRun(transport) {
  return entered.getStore()?.findLast((entry) => !transport || entry.transport === transport)?.run
}

/** @param {Decision} decision */
function allowed(decision) {
  if (!decision.allowed) throw new Tripped(decision)
  return decision
}

module.exports = { enteredRun, Run }
