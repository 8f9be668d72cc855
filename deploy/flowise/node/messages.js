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

function usageOf({ generations, llmOutput }, model) {
    const metered = generations[0]?.[0]?.message?.usage_metadata
    const input = metered?.input_tokens ?? llmOutput?.tokenUsage?.promptTokens
    if (input === undefined) return undefined
    return {
        model,
        input_tokens: input,
        output_tokens: metered?.output_tokens ?? llmOutput?.tokenUsage?.completionTokens ?? 0,
        cached_input_tokens: metered?.input_token_details?.cache_read,
        cache_write_tokens: metered?.input_token_details?.cache_creation
    }
}

module.exports = { asId, contextOf, newToolMessages, resultOf, toolCallsOf, usageOf }
