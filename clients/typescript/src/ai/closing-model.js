/** @import { Decision } from '../../types/index.js' */

/**
 * Stands in for the model in a halted run's last step, and answers with the message for the end user.
 * The call then ends like any other: it keeps its steps, and a chat shows the message.
 * @param {Decision} decision
 */
function closingModel({ userMessage: text, reason, eventId }) {
  const ending = {
    finishReason: { unified: 'stop', raw: undefined },
    usage: { inputTokens: { total: 0 }, outputTokens: { total: 0 } },
    providerMetadata: { runguard: { reason, eventId } },
  }
  const id = 'runguard'
  const parts = [
    { type: 'text-start', id },
    { type: 'text-delta', id, delta: text },
    { type: 'text-end', id },
    { type: 'finish', ...ending },
  ]
  return {
    specificationVersion: 'v4',
    provider: 'runguard',
    modelId: 'halted',
    supportedUrls: { '*/*': [/^/] }, // so that the SDK downloads no attachment for it
    doGenerate: async () => ({ content: [{ type: 'text', text }], warnings: [], ...ending }),
    doStream: async () => ({
      stream: new ReadableStream({
        start(controller) {
          for (const part of parts) controller.enqueue(part)
          controller.close()
        },
      }),
    }),
  }
}

module.exports = { closingModel }
