// One call of generateText, streamText or an agent, as one run.
//
// A reply's calls are judged together with its usage, when the model call ends and before any tool starts.
// The SDK swallows what callbacks throw, so a verdict is kept until the tool's `execute` or the next
// `prepareStep` can act on it. `toolApproval` is no place for it: a stream asks that before the usage is known.
/** @import { LanguageModelCallEndEvent, LanguageModelCallStartEvent } from 'ai' */
/** @import { ToolExecutionEndEvent, ToolExecutionStartEvent, ToolSet, TypedToolCall } from 'ai' */
/** @import { GuardedOptions } from '../../types/ai.js' */
/** @import { Decision, Question, Usage } from '../../types/index.js' */
/** @import { Run } from '../run.js' */
/** @typedef {Record<string, any>} Settings */

const { Tripped } = require('../errors.js')
const { resultOfError, resultOfValue } = require('../results.js')
const { closingModel } = require('./closing-model.js')
const { hasUsage, Meter } = require('./meter.js')
const { watchedModel } = require('./watched-model.js')

const LARGEST_BATCH = 128

class Invocation {
  #run
  #options
  #abortSignal
  #meter = new Meter()
  /** @type {Map<string, Decision>} The verdicts on the current step's calls, by their ids. */
  #verdicts = new Map()
  /** @type {Decision | undefined} */
  #halt
  /** @type {unknown} Why RunGuard could not be asked, when that must end the run. */
  #failure
  /** @type {Promise<unknown> | undefined} */
  #reporting

  /**
   * @param {Run} run
   * @param {GuardedOptions} options
   * @param {AbortSignal | undefined} abortSignal
   */
  constructor(run, options, abortSignal) {
    this.#run = run
    this.#options = options
    this.#abortSignal = abortSignal
  }

  /**
   * Adds the callbacks that an agent takes from its own settings.
   * @param {Settings} settings
   */
  withCallbacks(settings) {
    return {
      ...settings,
      onToolExecutionStart: before(
        settings.onToolExecutionStart ?? settings.experimental_onToolCallStart,
        (event) => this.#onToolStart(event),
      ),
      onToolExecutionEnd: before(
        settings.onToolExecutionEnd ?? settings.experimental_onToolCallFinish,
        (event) => this.#onToolEnd(event),
      ),
      onStepEnd: before(settings.onStepEnd ?? settings.onStepFinish, () => this.#interrupt(false)),
      onAbort: before(settings.onAbort, this.#onAbort),
    }
  }

  /**
   * Adds what an agent's `prepareCall` could replace.
   * @param {Settings} settings
   */
  withLoop(settings) {
    return {
      ...settings,
      tools: settings.tools && this.#refusable(settings.tools),
      prepareStep: async (/** @type {Settings} */ step) =>
        (await this.#closingStep(settings)) ?? this.#watched(step, await settings.prepareStep?.(step)),
      onLanguageModelCallStart: before(
        settings.onLanguageModelCallStart ?? settings.experimental_onLanguageModelCallStart,
        (event) => this.#onModelStart(event),
      ),
      onLanguageModelCallEnd: before(
        settings.onLanguageModelCallEnd ?? settings.experimental_onLanguageModelCallEnd,
        (event) => this.#onModelEnd(event),
      ),
      onChunk: before(settings.onChunk, ({ chunk }) => this.#meter.count(chunk)),
      onStepError: before(settings.onStepError, ({ error }) => this.#onError(error)),
    }
  }

  /**
   * No callback announces that generateText was aborted.
   * @param {unknown} result
   */
  watch(result) {
    if (!(result instanceof Promise)) return result
    return result.catch(async (error) => {
      await this.#onError(error)
      throw error
    })
  }

  /** @param {ToolSet} tools */
  #refusable(tools) {
    const entries = Object.entries(tools).map(([name, tool]) => {
      const original = tool?.execute
      if (!original) return [name, tool]
      // Not async: the SDK must see at once whether a tool streams its results.
      const execute = (/** @type {any} */ input, /** @type {any} */ options) => {
        if (this.#failure) throw this.#failure
        const verdict = this.#verdicts.get(options.toolCallId)
        if (verdict?.allowed === false) throw new Tripped(verdict)
        return original.call(tool, input, options)
      }
      return [name, { ...tool, execute }]
    })
    return Object.fromEntries(entries)
  }

  /**
   * The settings of a last, free step, if the run may not go on.
   * @param {Settings} settings
   */
  async #closingStep({ output }) {
    if (this.#failure) throw this.#failure
    this.#verdicts.clear()
    const decision = this.#halt ?? (await this.#run._ask({}))
    if (decision.allowed) return undefined
    await this.#end(decision)
    if (output && output.name !== 'text') throw new Tripped(decision) // a sentence would not fit the schema
    return { model: closingModel(decision), toolChoice: 'auto' }
  }

  /**
   * @param {Settings} step
   * @param {Settings | undefined} prepared
   */
  #watched(step, prepared) {
    const chosen = prepared?.model ?? step.model
    const model = watchedModel(chosen, (answer) => this.#meter.see(answer))
    return model === chosen ? prepared : { ...prepared, model }
  }

  /** @param {LanguageModelCallStartEvent} call */
  async #onModelStart(call) {
    await this.#interrupt(false) // a stream that failed is being retried
    if (this.#halt) return
    this.#meter.start(call)
    // `onAbort` comes only while somebody still reads the stream.
    this.#abortSignal?.addEventListener('abort', this.#onAbort)
  }

  /** @param {LanguageModelCallEndEvent} end */
  async #onModelEnd(end) {
    this.#abortSignal?.removeEventListener('abort', this.#onAbort)
    const usage = this.#priced(this.#meter.finish(end))
    if (usage && !hasUsage(end))
      this.#run._logOnce('A model reported no token usage, so RunGuard estimates its cost.')
    const report = { usage, context: usage && { tokens: usage.inputTokens, automatic: true } }
    const calls = end.content.flatMap((part) =>
      part.type === 'tool-call' && !part.providerExecuted ? [part] : [],
    )
    if (calls.length) await this.#judge(calls, report)
    else if (usage) await this.#run._record(report) // an answer is already paid for, so it is never refused
  }

  /**
   * @param {TypedToolCall<ToolSet>[]} calls
   * @param {Question} [report]
   */
  async #judge(calls, report) {
    const toolCalls = calls
      .slice(0, LARGEST_BATCH)
      .map((call) => ({ toolName: call.toolName, toolArgs: call.input ?? {}, callId: call.toolCallId }))
    try {
      const decision = await this.#run._ask({ ...report, toolCalls })
      for (const { toolName, toolCallId } of calls) {
        const delegates =
          decision.allowed && !decision.unreachable && this.#options.workers?.includes(toolName)
        const verdict = delegates ? await this.#run._ask({ worker: toolName }) : decision
        this.#verdicts.set(toolCallId, verdict)
        if (verdict.halt) await this.#end(verdict)
      }
    } catch (error) {
      this.#failure = error
      this.#run._log(`${error} The run's tools will not be called.`)
    }
    // The SDK answers an unknown tool or invalid input by itself, and executes nothing.
    const results = calls
      .filter((call) => call.invalid && this.#awaitsResult(call.toolCallId))
      .map((call) => ({ error: call.error ?? true, callId: call.toolCallId }))
    if (results.length) await this.#run._record({ results })
  }

  /**
   * A call that a person has approved comes from an earlier invocation, so it has no verdict yet.
   * @param {ToolExecutionStartEvent} event
   */
  async #onToolStart({ toolCall }) {
    if (!this.#failure && !this.#verdicts.has(toolCall.toolCallId)) await this.#judge([toolCall])
  }

  /** @param {ToolExecutionEndEvent} event */
  async #onToolEnd({ toolCall: { toolCallId: callId }, toolOutput }) {
    if (!this.#awaitsResult(callId)) return
    const result =
      toolOutput.type === 'tool-error' ? resultOfError(toolOutput.error) : resultOfValue(toolOutput.output)
    if (result) await this.#run._record({ results: { ...result, callId } })
  }

  /** @param {string} callId */
  #awaitsResult(callId) {
    const verdict = this.#verdicts.get(callId)
    return verdict?.allowed && !verdict.unreachable
  }

  #onAbort = () => this.#interrupt(true)

  /** @param {any} error */
  #onError(error) {
    return this.#interrupt(error?.name === 'AbortError' || error?.name === 'TimeoutError')
  }

  /** @param {boolean} wasAborted */
  #interrupt(wasAborted) {
    this.#abortSignal?.removeEventListener('abort', this.#onAbort)
    const usage = this.#priced(this.#meter.interrupt(wasAborted))
    if (usage) this.#reporting = this.#run._record({ usage })
    return this.#reporting
  }

  /** @param {Usage | undefined} usage */
  #priced(usage) {
    const { model } = this.#options
    return usage && model ? { ...usage, model, raw: { ...usage.raw, model } } : usage
  }

  /** @param {Decision} decision */
  async #end(decision) {
    if (this.#halt) return
    this.#halt = decision
    this.#run._log(
      `RunGuard stopped a run (${decision.reason}, event ${decision.eventId}). ${decision.message}`,
    )
    await this.#options.onHalt?.(decision)
  }
}

/**
 * A callback that runs ours, and then the user's.
 * @param {((event: any) => unknown) | undefined} theirs
 * @param {(event: any) => unknown} ours
 */
function before(theirs, ours) {
  return async (/** @type {unknown} */ event) => {
    await ours(event)
    return theirs?.(event)
  }
}

module.exports = { Invocation }
