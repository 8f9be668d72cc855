// The adapter for the Vercel AI SDK. It loads nothing of the SDK, so it works on the app's own copy.
/** @import { GuardedOptions } from '../../types/ai.js' */
/** @import { Run } from '../run.js' */

const { ConfigurationError } = require('../errors.js')
const { RunGuard } = require('../guard.js')
const { enteredRun } = require('../run.js')
const { Invocation } = require('./invocation.js')

/** @type {Map<string, RunGuard>} */
const sharedGuards = new Map()

/** Shared, so that each request of an app does not discover and log an outage anew. */
function defaultGuard() {
  const environment = `${process.env.RUNGUARD_URL} ${process.env.RUNGUARD_KEY}`
  const guard = sharedGuards.get(environment) ?? new RunGuard()
  sharedGuards.set(environment, guard)
  return guard
}

/**
 * @param {any} target
 * @param {GuardedOptions} [options]
 */
function guarded(target, options = {}) {
  if (typeof target === 'function') {
    return (/** @type {any} */ settings) => {
      const invocation = begin(options, settings.abortSignal)
      return invocation.watch(target(invocation.withCallbacks(invocation.withLoop(settings))))
    }
  }
  if (!target?.settings || typeof target.generate !== 'function') {
    throw new ConfigurationError('guarded takes generateText, streamText or a ToolLoopAgent.')
  }
  return Object.create(target, {
    generate: { value: guardedMethod(target, 'generate', options) },
    stream: { value: guardedMethod(target, 'stream', options) },
  })
}

/**
 * Each call runs on a view of the agent with settings of its own, so concurrent calls share nothing.
 * @param {any} agent
 * @param {'generate' | 'stream'} method
 * @param {GuardedOptions} options
 */
function guardedMethod(agent, method, options) {
  return async (/** @type {any} */ call) => {
    const invocation = begin(options, call.abortSignal)
    // The agent takes some callbacks only from its settings, and lets `prepareCall` replace everything else.
    const settings = {
      ...invocation.withCallbacks(agent.settings),
      prepareCall: async (/** @type {any} */ base) =>
        invocation.withLoop((await agent.settings.prepareCall?.(base)) ?? base),
    }
    return invocation.watch(agent[method].call(Object.create(agent, { settings: { value: settings } }), call))
  }
}

/**
 * @param {GuardedOptions} options
 * @param {AbortSignal | undefined} abortSignal
 */
function begin(options, abortSignal) {
  const outer = enteredRun()
  const run = (options.guard ?? defaultGuard()).run({
    sessionId: options.sessionId ?? outer?.sessionId,
    customerId: options.customerId ?? outer?.customerId,
  })
  return new Invocation(/** @type {Run} */ (run), options, abortSignal)
}

module.exports = { guarded }
