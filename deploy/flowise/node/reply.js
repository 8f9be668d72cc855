'use strict'
// Turns a stopped model call into an ordinary reply with no tool calls, which ends an agent's turn.

const { RunStopped } = require('./breaker')

const adapted = new WeakSet()

/** A real model, so that Flowise's callbacks stream and store its reply as they would any other. */
function modelThatSays(text) {
    const { BaseChatModel } = require('@langchain/core/language_models/chat_models')
    const { AIMessageChunk } = require('@langchain/core/messages')

    class RunGuardReply extends BaseChatModel {
        _llmType() {
            return 'runguard'
        }

        async _generate(_messages, _options, runManager) {
            await runManager?.handleLLMNewToken(text)
            return { generations: [{ text, message: new AIMessageChunk({ content: text }) }] }
        }
    }
    return new RunGuardReply({})
}

const hasToolCall = (chunk) => Boolean(chunk?.tool_call_chunks?.length || chunk?.tool_calls?.length)

/** Returns the same model. A reply cannot stand in for structured output, so there the stop stays an error. */
function replyWhenStopped(model, isStructured = () => false) {
    // A binding passes its calls on to the model that it was made from.
    if (typeof model?._generate !== 'function' || adapted.has(model)) return model
    adapted.add(model)
    const { generate, _streamIterator: stream, withStructuredOutput } = model
    let hasSchema = false
    const wantsSchema = () => hasSchema || isStructured()

    function substituteFor(error, lead = '') {
        if (!(error instanceof RunStopped)) throw error
        if (wantsSchema()) throw new Error(error.userMessage)
        return modelThatSays(lead + error.userMessage)
    }

    model.generate = async function (...args) {
        try {
            return await generate.apply(this, args)
        } catch (error) {
            return substituteFor(error).generate(...args)
        }
    }

    // Tool calls are judged when the stream ends. Until then they are held back, or the agent would run them.
    model._streamIterator = async function* (...args) {
        const held = []
        let hasSpoken = false
        try {
            for await (const chunk of stream.apply(this, args)) {
                if (held.length || hasToolCall(chunk)) held.push(chunk)
                else yield chunk
                hasSpoken ||= !held.length && Boolean(chunk.content?.length)
            }
        } catch (error) {
            yield await substituteFor(error, hasSpoken ? '\n\n' : '').invoke(...args)
            return
        }
        yield* held
    }

    model.withStructuredOutput &&= function (...args) {
        hasSchema = true
        return withStructuredOutput.apply(this, args)
    }
    // The OpenAI family builds a new model in these.
    for (const name of ['bindTools', 'withConfig']) {
        const derive = model[name]
        model[name] &&= function (...args) {
            return replyWhenStopped(derive.apply(this, args), wantsSchema)
        }
    }
    return model
}

module.exports = { replyWhenStopped }
