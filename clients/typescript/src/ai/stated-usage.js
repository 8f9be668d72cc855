// What the SDK keeps of a provider's answer, put back into the provider's own shape for the server to price.
/** @import { LanguageModelCallEndEvent, LanguageModelCallStartEvent } from 'ai' */
/** @import { Usage } from '../../types/index.js' */

const SDK_ID_PREFIX = 'aitxt-' // of an id that the SDK makes up when the provider gives none

/**
 * @param {LanguageModelCallEndEvent} end
 * @returns {Usage}
 */
function origin({ provider, request, responseId }) {
  return {
    provider: request?.url ? [request.url, provider] : provider,
    responseId: responseId?.startsWith(SDK_ID_PREFIX) ? undefined : responseId,
  }
}

/**
 * @param {LanguageModelCallStartEvent} call
 * @param {LanguageModelCallEndEvent} end
 * @param {object} seen Parts of the provider's own answer, where the adapter could watch it.
 * @returns {Usage}
 */
function statedUsage(call, end, seen) {
  const { usage } = end
  /** @type {Record<string, any>[]} */
  const metadata = Object.values(end.providerMetadata ?? {})
  const stated = (/** @type {string} */ name) => metadata.find((own) => own?.[name])?.[name]
  const tools = hostedTools(call)
  const grounding = stated('groundingMetadata')
  return {
    ...origin(end),
    model: call.modelId,
    inputTokens: usage.inputTokens ?? 0,
    outputTokens: usage.outputTokens ?? 0,
    cachedInputTokens: usage.inputTokenDetails.cacheReadTokens,
    cacheWriteTokens: usage.inputTokenDetails.cacheWriteTokens,
    raw: {
      model: end.modelId,
      service_tier: stated('serviceTier'),
      usage: usage.raw,
      output: hostedCalls(end, tools),
      tools: [...tools.values()],
      candidates: grounding && [{ groundingMetadata: grounding }],
      ...seen,
    },
  }
}

/**
 * The tools that the provider runs, by the names that the program gave them. Their ids are like `openai.web_search`.
 * @param {LanguageModelCallStartEvent} call
 * @returns {Map<unknown, Record<string, any>>}
 */
function hostedTools({ tools = [] }) {
  const hosted = tools.filter((tool) => tool.type === 'provider')
  const kind = (/** @type {unknown} */ id) => String(id).replace(/^.*\./, '')
  return new Map(hosted.map(({ name, id, args }) => [name, { ...Object(args), type: kind(id) }]))
}

/**
 * As the output items of OpenAI's Responses API. The SDK drops an image's quality, so the one asked for stands in.
 * @param {LanguageModelCallEndEvent} end
 * @param {Map<unknown, Record<string, any>>} tools
 */
function hostedCalls({ content }, tools) {
  /** @type {Map<string, any>} */
  const results = new Map()
  for (const part of content) if (part.type === 'tool-result') results.set(part.toolCallId, part.output)
  const failed = new Set(content.map((part) => part.type === 'tool-error' && part.toolCallId))
  return content.flatMap((part) => {
    if (part.type !== 'tool-call' || !part.providerExecuted) return []
    const { type = part.toolName, quality, size } = tools.get(part.toolName) ?? {}
    const status = failed.has(part.toolCallId) ? 'failed' : 'completed'
    const action = results.get(part.toolCallId)?.action
    const container = Object(part.input).containerId
    return [
      {
        type: `${type.replace('_preview', '')}_call`,
        status,
        quality,
        size,
        action,
        container_id: container,
      },
    ]
  })
}

module.exports = { origin, statedUsage }
