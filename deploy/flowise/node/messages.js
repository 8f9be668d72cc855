'use strict'
// Turns LangChain's messages into the fields of a guard request.

const { createHash } = require('node:crypto')

// Flowise hands a tool's failure to the model as plain text. Anchored, so that a page which merely
// mentions an error does not count as one.
const REQUESTS_TOOL_FAILURE = /^Failed to make [A-Z]+ request: (?:HTTP Error (\d{3}))?/
const CUSTOM_TOOL_FAILURE = /^(?:[\w ]*Error: )+Request failed with status code (\d{3})/

const PLAIN_ID = /^[\p{L}\p{N}_+][\p{L}\p{N} _+.:@/|=-]{0,199}$/u
const UNFILLED_ID = /^undefined\s*$|\.[a-z]+_id\s*$/
const LANGCHAIN_ID = /^(?:lc_)?run-/ // of a reply whose provider gave it none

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

/** Who serves the model. The address comes first, since one provider's client often calls another. */
function providerOf(llm, metadata) {
    const settings = llm?.kwargs ?? {}
    const address = settings.configuration?.baseURL ?? settings.base_url ?? settings.anthropic_api_url
    const url = /^(https?:\/\/)(?:[^/]*@)?([^?#]*)/.exec(address) // without credentials
    return [url && url[1] + url[2], llm?.id?.at(-1), metadata?.ls_provider].filter(Boolean)
}

/** The parts of the provider's answer that decide its price, with no text. The server holds the rules. */
function rawAnswerOf(reply, asked) {
    const stated = reply?.response_metadata ?? {}
    const { total_tokens: total, ...usage } = stated.usage ?? {}
    // LangChain adds up the totals that a stream repeats.
    if (total === reply?.usage_metadata?.total_tokens) usage.total_tokens = total
    // It also takes the two main counts out of the usage of Anthropic's streams.
    if (usage.iterations && reply.usage_metadata) {
        const { input_tokens: read, output_tokens: wrote, input_token_details: cache } = reply.usage_metadata
        usage.input_tokens ??= read - (cache?.cache_read ?? 0) - (cache?.cache_creation ?? 0)
        usage.cache_read_input_tokens ??= cache?.cache_read
        usage.cache_creation_input_tokens ??= cache?.cache_creation
        usage.output_tokens ??= wrote
    }
    const items = [stated.output, reply?.additional_kwargs?.tool_outputs, reply?.content].find(Array.isArray)
    const queries = stated.groundingMetadata?.webSearchQueries?.map(
        (query, _, all) => query && String(all.indexOf(query))
    )
    return {
        model: stated.model_name,
        service_tier: stated.service_tier,
        usage,
        tool_usage: stated.tool_usage,
        output: items
            ?.filter((item) => item?.type?.endsWith('_call'))
            .map(({ type, status, quality, size, container_id, action }) => ({
                type,
                status,
                quality,
                size,
                container_id,
                action: action && { type: action.type }
            })),
        tools: asked.tools
            ?.filter?.((tool) => tool?.type && tool.type !== 'function')
            .map(({ type, model, container }) => ({
                type,
                model,
                container: container?.type ? { memory_limit: container.memory_limit } : container
            })),
        candidates: queries && [{ groundingMetadata: { webSearchQueries: queries } }]
    }
}

/** `asked` holds the request's parameters, and its `provider`. */
function usageOf({ generations, llmOutput }, model, asked = {}) {
    const reply = generations[0]?.[0]?.message
    const metered = reply?.usage_metadata
    const stated = reply?.response_metadata ?? {}
    const input = metered?.input_tokens ?? llmOutput?.tokenUsage?.promptTokens ?? stated.usage?.input_tokens
    if (input === undefined) return undefined
    const term = (name) => (typeof asked[name] === 'string' && PLAIN_ID.test(asked[name]) ? asked[name] : undefined)
    return {
        model,
        provider: asked.provider,
        response_id: [stated.id, reply?.id].find((id) => typeof id === 'string' && !LANGCHAIN_ID.test(id)),
        input_tokens: input,
        output_tokens:
            metered?.output_tokens ?? llmOutput?.tokenUsage?.completionTokens ?? stated.usage?.output_tokens ?? 0,
        cached_input_tokens: metered?.input_token_details?.cache_read,
        cache_write_tokens: metered?.input_token_details?.cache_creation,
        audio_input_tokens: metered?.input_token_details?.audio,
        audio_output_tokens: metered?.output_token_details?.audio,
        service_tier: term('service_tier'),
        speed: term('speed'),
        raw: rawAnswerOf(reply, asked)
    }
}

module.exports = { asId, contextOf, newToolMessages, providerOf, resultOf, toolCallsOf, usageOf }
