// The SDK's readers of OpenAI's two formats drop fields that decide the price, such as the tier, audio tokens and a
// router's stated cost. This shows the adapter those answers as the provider sent them.

const OPENAI_FORMAT = /\.(chat|responses)$/

/**
 * @param {any} model
 * @param {(answer: any) => void} see Gets a whole answer, or each chunk of a stream.
 */
function watchedModel(model, see) {
  if (!OPENAI_FORMAT.test(model?.provider)) return model
  /** @type {Record<string | symbol, (options: any) => Promise<unknown>>} */
  const watched = {
    async doGenerate(options) {
      const result = await model.doGenerate(options)
      see(result.response?.body)
      return result
    },
    async doStream(options) {
      const result = await model.doStream({ ...options, includeRawChunks: true })
      const watcher = new TransformStream({
        transform(part, controller) {
          if (part.type === 'raw') see(part.rawValue?.response ?? part.rawValue)
          if (part.type !== 'raw' || options.includeRawChunks) controller.enqueue(part)
        },
      })
      return { ...result, stream: result.stream.pipeThrough(watcher) }
    },
  }
  return new Proxy(model, { get: (_, name) => (Object.hasOwn(watched, name) ? watched[name] : model[name]) })
}

module.exports = { watchedModel }
