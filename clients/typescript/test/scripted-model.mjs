import { MockLanguageModelV4 } from 'ai/test'

/** At gpt-4o's prices: 600 tokens at $2.50 a million, 400 cached at $1.25, and 100 of output at $10. */
export const STEP_USD = 0.003
const USAGE = {
  inputTokens: { total: 1000, noCache: 600, cacheRead: 400 },
  outputTokens: { total: 100, text: 30, reasoning: 70 },
}

/**
 * `script(step, prompt)` gives a text, a list of [tool, input] calls, or a function that is handed the
 * stream's controller and the abort signal. `step` counts the model's earlier replies in the prompt.
 */
export function scriptedModel(script, usage = USAGE) {
  function reply({ prompt }) {
    const step = prompt.filter((message) => message.role === 'assistant').length
    const said = script(step, prompt)
    if (typeof said === 'function') return { play: said }
    const isText = typeof said === 'string'
    const content = isText
      ? [{ type: 'text', text: said }]
      : said.map(([toolName, input], index) => ({
          type: 'tool-call',
          toolCallId: `call_${step}_${index}`,
          toolName,
          input: typeof input === 'string' ? input : JSON.stringify(input),
        }))
    return { content, usage, finishReason: { unified: isText ? 'stop' : 'tool-calls' }, warnings: [] }
  }

  const model = new MockLanguageModelV4({
    modelId: 'gpt-4o',
    async doGenerate(call) {
      const { play, ...result } = reply(call)
      return play ? play(undefined, call.abortSignal) : result
    },
    async doStream(call) {
      const { play, content, finishReason } = reply(call)
      function start(controller) {
        if (play) return play(controller, call.abortSignal)
        for (const part of content) {
          if (part.type === 'text') streamWords(controller, part.text)
          else controller.enqueue(part)
        }
        controller.enqueue({ type: 'finish', finishReason, usage })
        controller.close()
      }
      return { stream: new ReadableStream({ start }) }
    },
  })
  model.calls = () => [...model.doGenerateCalls, ...model.doStreamCalls]
  return model
}

export function streamWords(controller, delta) {
  controller.enqueue({ type: 'text-start', id: 't' })
  controller.enqueue({ type: 'text-delta', id: 't', delta })
  controller.enqueue({ type: 'text-end', id: 't' })
}
