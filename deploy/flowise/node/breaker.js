'use strict'
// Asks RunGuard before and after each model call. An error thrown from the model's callback is the
// one thing that stops every kind of Flowise agent, and it comes before the tools run.

const { randomUUID } = require('node:crypto')
const { SetupMistake } = require('./client')
const { asId, contextOf, newToolMessages, providerOf, resultOf, toolCallsOf, usageOf } = require('./messages')

const HANDLER_NAME = 'runguard'
const MAX_BATCH = 128

// For a refusal that brings no sentence of its own, as when RunGuard's store is down.
const DEFAULT_USER_MESSAGE = 'I cannot go on right now, so please try again later.'

class RunStopped extends Error {
    constructor(message, userMessage = DEFAULT_USER_MESSAGE) {
        super(`RunGuard stopped this run. ${message}`)
        this.userMessage = userMessage
    }
}

// State lives in this closure: LangChain serialises a model's callbacks for tracing services.
function createHandler({ ask, log, nodeId }, answerFormats) {
    const requestOfCall = new Map()
    const awaitingResult = []
    const logged = new Set()
    let callCount = 0
    let stopped

    function warnOnce(text) {
        if (!logged.has(text)) log('warn', text)
        logged.add(text)
    }

    async function refusalOf(step) {
        const decision = await ask(step)
        for (const { message } of decision?.warnings ?? []) warnOnce(message)
        return decision?.allowed === false ? decision : null
    }

    function stop({ reason, message, user_message: userMessage, event_id: event = 'none' }) {
        log('warn', `Stopped the run (${reason}, event ${event}). ${message}`)
        // Some agents catch an error and try again; they are then refused without a model call.
        stopped = new RunStopped(message, userMessage)
        throw stopped
    }

    /** Pairs from the newest backwards, because providers may reuse their call ids. */
    function takeResults(messages) {
        const results = []
        for (const message of newToolMessages(messages).reverse()) {
            const index = awaitingResult.findLastIndex(({ id }) => id === message.tool_call_id)
            if (index < 0) continue
            const [{ call_id, tool_name }] = awaitingResult.splice(index, 1)
            results.unshift({ call_id, tool_name, ...resultOf(message) })
        }
        return results.slice(-MAX_BATCH)
    }

    async function beforeModel(llm, [messages], callId, _parent, extra, _tags, metadata) {
        if (stopped) throw stopped
        const model = metadata?.ls_model_name ?? extra?.invocation_params?.model
        requestOfCall.set(callId, { ...extra?.invocation_params, model, provider: providerOf(llm, metadata) })
        const results = takeResults(messages)
        const refusal = await refusalOf({
            // This makes the request a question, so that a spent budget pays for no further model call.
            call_count: callCount,
            results: results.length ? results : undefined,
            context: contextOf(messages, nodeId, model)
        })
        if (refusal) stop(refusal)
    }

    async function afterModel(output, callId) {
        const reply = output.generations[0]?.[0]?.message
        const asked = requestOfCall.get(callId)
        const model = asked?.model ?? reply?.response_metadata?.model_name ?? 'unknown'
        requestOfCall.delete(callId)
        const usage = usageOf(output, model, asked)
        if (!usage) warnOnce(`${model} reports no token usage, so its cost is not counted.`)

        const calls = toolCallsOf(reply)
            .filter(({ name }) => !answerFormats.has(name))
            .slice(0, MAX_BATCH)
            .map(({ id, name, args }) => ({
                id,
                call_id: randomUUID(),
                tool_name: asId(name || 'unknown'),
                tool_args: args
            }))
        if (!usage && !calls.length) return
        awaitingResult.push(...calls)
        callCount += calls.length
        const refusal = await refusalOf({
            usage,
            tool_calls: calls.length ? calls.map(({ id, ...call }) => call) : undefined
        })
        // An answer that is already paid for is delivered. The next model call is refused.
        if (refusal && !calls.length) warnOnce(refusal.message)
        else if (refusal) stop(refusal)
    }

    // A fault in this node must not be what stops an agent.
    const failOpen =
        (callback) =>
        (...args) =>
            callback(...args).catch((error) => {
                if (error instanceof RunStopped || error instanceof SetupMistake) throw error
                log('error', `NOT GUARDED, the agent carries on. The node failed: ${error.stack}`)
            })

    return {
        name: HANDLER_NAME,
        raiseError: true,
        awaitHandlers: true,
        handleChatModelStart: failOpen(beforeModel),
        // A few of Flowise's "chat models" are text models underneath.
        handleLLMStart: failOpen((llm, [content], ...rest) =>
            beforeModel(llm, [[{ type: 'human', content }]], ...rest)
        ),
        handleLLMEnd: failOpen(afterModel)
    }
}

/** Returns the same model, guarded. It keeps its class, which Flowise's agents inspect. */
function guardModel(model, settings) {
    // Structured output arrives as a tool call, but it is an answer, and equal answers are no loop.
    const answerFormats = new Set()
    const withStructuredOutput = model.withStructuredOutput
    model.withStructuredOutput &&= function (schema, config) {
        answerFormats.add(config?.name ?? schema?.name ?? 'extract')
        return withStructuredOutput.call(this, schema, config)
    }

    const others = (model.callbacks?.handlers ?? model.callbacks ?? []).filter(
        ({ name }) => name !== HANDLER_NAME
    )
    model.callbacks = [...others, createHandler(settings, answerFormats)]
    // The OpenAI family's bindTools builds a new model from these.
    if (model.fields) model.fields = { ...model.fields, callbacks: model.callbacks }
    return model
}

module.exports = { RunStopped, guardModel }
