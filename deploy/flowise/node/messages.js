'use strict'
// Turns LangChain's messages into the fields of a guard request.

const { createHash } = require('node:crypto')

// Flowise hands a tool's failure to the model as plain text. Anchored, so that a page which merely
// mentions an error does not count as one.
const REQUESTS_TOOL_FAILURE = /^Failed to make [A-Z]+ request: (?:HTTP Error (\d{3}))?/
const CUSTOM_TOOL_FAILURE = /^(?:[\w ]*Error: )+Request failed with status code (\d{3})/

const PLAIN_ID = /^[\p{L}\p{N}_+][\p{L}\p{N} _+.:@/|=-]{0,199}$/u
const UNFILLED_ID = /^undefined\s*$|\.[a-z]+_id\s*$/

const roleOf = (message) => message.type ?? message._getType()

/** The text of a message, without images and other binary parts. */
function textOf({ content }) {
    if (!Array.isArray(content)) return typeof content === 'string' ? content : JSON.stringify(content ?? '')
    return content.map((part) => (typeof part === 'string' ? part : (part?.text ?? ''))).join('')
}

/** The tool results that the model has not seen yet: those after its own last message. */
function newToolMessages(messages) {
    const lastReply = messages.findLastIndex((message) => roleOf(message) === 'ai')
    return messages.slice(lastReply + 1).filter((message) => roleOf(message) === 'tool')
}

/** RunGuard rejects a value that looks like an unfilled template, but a tool may really return one. */
const verbatim = (value) =>
    typeof value === 'string' && /^\s*(\S?\{\{|\[object )/.test(value) ? JSON.stringify(value) : value

function resultOf(message) {
    const text = verbatim(textOf(message))
    const failure = REQUESTS_TOOL_FAILURE.exec(text) ?? CUSTOM_TOOL_FAILURE.exec(text)
    if (failure) return failure[1] ? { error: text, status_code: Number(failure[1]) } : { http_error: text }
    if (message.status === 'error') return { error: text }
    // Two different images are two different results, though neither has text.
    const binary = Array.isArray(message.content) && message.content.some((part) => part?.text === undefined)
    return { output: binary ? `${text} ${digest(message.content)}` : text }
}

const digest = (value) => createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 16)

/** Chat users and models choose some ids. One that RunGuard would reject must not switch the guard off. */
const asId = (name) => (PLAIN_ID.test(name) && !UNFILLED_ID.test(name) ? name : digest(name))

/**
 * One model may serve several agents, summaries and chains in a turn. Each prompt, up to its last user
 * message, counts as an agent of its own, so that a short one after a long one is no "compaction".
 */
function contextOf(messages, nodeId, model) {
    const plain = messages.map((message) => ({
        role: roleOf(message),
        content:
            textOf(message) + (message.tool_calls ?? []).map((call) => JSON.stringify(call.args)).join(' ')
    }))
    const prompt = plain.slice(0, plain.findLastIndex(({ role }) => role === 'human') + 1)
    return { messages: plain, model, agent: `${nodeId}:${digest(prompt)}`, automatic: true }
}

/** Calls whose arguments are not valid JSON count too: a model can loop on those as well. */
const toolCallsOf = (reply) =>
    [...(reply?.tool_calls ?? []), ...(reply?.invalid_tool_calls ?? [])].map((call) => ({
        ...call,
        args: verbatim(call.args)
    }))

const isSearch = (block) =>
    block?.type === 'web_search_call'
        ? block.status !== 'failed' && (block.action?.type ?? 'search') === 'search'
        : block?.type === 'server_tool_use' && block.name === 'web_search'

/** With the user's own provider key, OpenRouter's `cost` is only its fee. */
function statedCost({ cost, is_byok: isOwnKey, cost_details: details }) {
    if (typeof cost !== 'number' || cost < 0) return undefined
    if (!isOwnKey) return cost
    return details?.upstream_inference_cost > 0 ? cost + details.upstream_inference_cost : undefined
}

/** `asked` holds the request's parameters. The tier and speed that the answer states win over them. */
function usageOf({ generations, llmOutput }, model, asked = {}) {
    const reply = generations[0]?.[0]?.message
    const metered = reply?.usage_metadata
    const input = metered?.input_tokens ?? llmOutput?.tokenUsage?.promptTokens
    if (input === undefined) return undefined
    const stated = reply?.response_metadata ?? {}
    const raw = stated.usage ?? {}
    const term = (name) =>
        [raw[name], stated[name], asked[name]].find(
            (value) => typeof value === 'string' && value !== 'auto' && PLAIN_ID.test(value)
        )
    const blocks = [reply?.content, reply?.additional_kwargs?.tool_outputs].filter(Array.isArray).flat()
    return {
        model,
        input_tokens: input,
        output_tokens: metered?.output_tokens ?? llmOutput?.tokenUsage?.completionTokens ?? 0,
        cached_input_tokens: metered?.input_token_details?.cache_read,
        cache_write_tokens:
            metered?.input_token_details?.cache_creation ?? raw.prompt_tokens_details?.cache_write_tokens,
        cache_write_1h_tokens: raw.cache_creation?.ephemeral_1h_input_tokens || undefined,
        web_searches: raw.server_tool_use?.web_search_requests || blocks.filter(isSearch).length || undefined,
        service_tier: term('service_tier'),
        speed: term('speed'),
        cost_usd: statedCost(raw)
    }
}

module.exports = { asId, contextOf, newToolMessages, resultOf, toolCallsOf, usageOf }
