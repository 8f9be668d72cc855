// The usage of each model call: the provider's own, or an estimate when the call ends without it.
/** @import { LanguageModelCallEndEvent, LanguageModelCallStartEvent, TextStreamPart, ToolSet } from 'ai' */
/** @import { Usage } from '../../types/index.js' */

const { BYTES_PER_TOKEN, estimateTokens } = require('../wire.js')
const { origin, statedUsage } = require('./stated-usage.js')

const SEEN_PARTS = ['usage', 'service_tier', 'output', 'tools', 'tool_usage']

/** Hands out a call's usage at most once, however many callbacks announce its end. */
class Meter {
  /** @type {LanguageModelCallStartEvent | undefined} */
  #call
  #streamedBytes = 0
  /** @type {Record<string, unknown>} What the provider itself has said of the answer. */
  #seen = {}

  /** @param {LanguageModelCallStartEvent} call */
  start(call) {
    this.#call = call
    this.#streamedBytes = 0
    this.#seen = {}
  }

  /** @param {any} answer The provider's own, or a chunk of it. */
  see(answer) {
    for (const name of SEEN_PARTS)
      if (answer?.[name] && answer[name].length !== 0) this.#seen[name] = answer[name]
  }

  /** @param {TextStreamPart<ToolSet>} chunk */
  count(chunk) {
    if (chunk.type === 'tool-input-delta') this.#streamedBytes += Buffer.byteLength(chunk.delta)
    if (chunk.type === 'text-delta' || chunk.type === 'reasoning-delta') {
      this.#streamedBytes += Buffer.byteLength(chunk.text)
    }
  }

  /** @param {LanguageModelCallEndEvent} end */
  finish(end) {
    const call = this.#take()
    if (call && hasUsage(end)) return statedUsage(call, end, this.#seen)
    if (!call || !end.content.length) return undefined
    return { ...estimate(call, estimateTokens(end.content)), ...origin(end) }
  }

  /**
   * A provider bills a call that it has begun to answer, or that the caller walked away from.
   * @param {boolean} wasAborted
   */
  interrupt(wasAborted) {
    const call = this.#take()
    if (!call || !(wasAborted || this.#streamedBytes)) return undefined
    return estimate(call, Math.ceil(this.#streamedBytes / BYTES_PER_TOKEN))
  }

  #take() {
    const call = this.#call
    this.#call = undefined
    return call
  }
}

/** @param {LanguageModelCallEndEvent} end */
const hasUsage = ({ usage }) => Boolean(usage.inputTokens || usage.outputTokens)

/**
 * @param {LanguageModelCallStartEvent} call
 * @param {number} outputTokens
 * @returns {Usage}
 */
function estimate({ provider, modelId, instructions, messages, tools }, outputTokens) {
  return {
    provider,
    model: modelId,
    inputTokens: estimateTokens([instructions, messages, tools]),
    outputTokens,
  }
}

module.exports = { hasUsage, Meter }
