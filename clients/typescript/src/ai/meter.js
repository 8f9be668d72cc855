// The usage of each model call: the provider's own, or an estimate when the call ends without it.
/** @import { LanguageModelCallEndEvent, LanguageModelCallStartEvent, TextStreamPart, ToolSet } from 'ai' */
/** @import { Usage } from '../../types/index.js' */

const { BYTES_PER_TOKEN, estimateTokens } = require('../wire.js')

/** Hands out a call's usage at most once, however many callbacks announce its end. */
class Meter {
  /** @type {LanguageModelCallStartEvent | undefined} */
  #call
  #streamedBytes = 0

  /** @param {LanguageModelCallStartEvent} call */
  start(call) {
    this.#call = call
    this.#streamedBytes = 0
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
    if (call && hasUsage(end)) return statedUsage(end)
    return call && end.content.length ? estimate(call, estimateTokens(end.content)) : undefined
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
function estimate({ modelId, instructions, messages, tools }, outputTokens) {
  return { model: modelId, inputTokens: estimateTokens([instructions, messages, tools]), outputTokens }
}

/**
 * @param {LanguageModelCallEndEvent} end
 * @returns {Usage}
 */
function statedUsage({ modelId, usage, content, providerMetadata }) {
  /** @type {Record<string, any>} */
  const raw = usage.raw ?? {}
  const tiers = [raw.service_tier, ...Object.values(providerMetadata ?? {}).map((own) => own?.serviceTier)]
  const searches = content.filter(
    (part) => part.type === 'tool-call' && part.providerExecuted && /^web_?search/i.test(part.toolName),
  )
  return {
    model: modelId,
    inputTokens: usage.inputTokens ?? 0,
    outputTokens: usage.outputTokens ?? 0,
    cachedInputTokens: usage.inputTokenDetails.cacheReadTokens,
    cacheWriteTokens: usage.inputTokenDetails.cacheWriteTokens,
    cacheWrite1hTokens: raw.cache_creation?.ephemeral_1h_input_tokens,
    serviceTier: tiers.find((tier) => typeof tier === 'string' && tier !== 'auto'),
    speed: typeof raw.speed === 'string' ? raw.speed : undefined,
    webSearches: raw.server_tool_use?.web_search_requests ?? searches.length,
    costUsd: statedCost(raw),
  }
}

/** @param {Record<string, any>} raw */
function statedCost({ cost, is_byok, cost_details }) {
  if (typeof cost !== 'number' || !(cost >= 0)) return undefined
  if (!is_byok) return cost
  // With the user's own provider key, `cost` is only OpenRouter's fee.
  const upstream = cost_details?.upstream_inference_cost
  return upstream > 0 ? cost + upstream : undefined
}

module.exports = { hasUsage, Meter }
