// The wrapper that guards a function.
/** @import { GuardTool, ToolOptions } from '../types/index.js' */
/** @import { Run } from './run.js' */

const { randomUUID } = require('node:crypto')
const { ConfigurationError } = require('./errors.js')
const { resultOfError, resultOfValue } = require('./results.js')

/** @param {unknown[]} args */
const allArguments = (...args) => (args.length > 1 ? args : args.length ? args[0] : {})

/**
 * @param {() => Run} findRun
 * @returns {GuardTool}
 */
function toolGuard(findRun) {
  /**
   * @param {Function} fn
   * @param {ToolOptions<any>} [options]
   * @returns {any}
   */
  return (fn, { name = fn?.name, args: readArguments = allArguments } = {}) => {
    if (typeof fn !== 'function' || !name) {
      throw new ConfigurationError(
        "tool takes a function with a name. Give one as tool(fn, { name: 'search' }).",
      )
    }

    /**
     * @this {unknown}
     * @param {unknown[]} args
     */
    async function guarded(...args) {
      const run = findRun()
      const callId = randomUUID()
      const decision = await run.check({ toolName: name, toolArgs: readArguments(...args), callId })
      // The server knows of no call, so a result would only cost another wait.
      if (decision.unreachable) return fn.apply(this, args)
      let value
      try {
        value = await fn.apply(this, args)
      } catch (error) {
        await run._record({ results: { ...resultOfError(error), callId } })
        throw error
      }
      const result = resultOfValue(value)
      if (result) await run._record({ results: { ...result, callId } })
      return value
    }

    return Object.defineProperties(guarded, { name: { value: name }, length: { value: fn.length } })
  }
}

module.exports = { toolGuard }
