// Picks what the server needs to price an answer. The server holds the rules, and no text is sent to it.

// `true` keeps a value whole, and an object keeps those fields of it. Any other text becomes a placeholder.
const CONTAINER = { type: true, memory_limit: true, container_id: true }
const PRICED_PARTS = {
  model: true,
  service_tier: true,
  usage: true,
  tool_usage: true,
  modelVersion: true,
  usageMetadata: true,
  output: {
    type: true,
    status: true,
    quality: true,
    size: true,
    container_id: true,
    action: { type: true },
    environment: CONTAINER,
  },
  tools: { type: true, model: true, container: CONTAINER, environment: CONTAINER },
  candidates: {
    groundingMetadata: {
      webSearchQueries: {},
      imageSearchQueries: {},
      groundingChunks: { web: {}, maps: {} },
    },
  },
}
const SIGNS_OF_AN_ANSWER = ['id', 'usage', 'usageMetadata', 'output', 'candidates', 'choices', 'content']

/**
 * An answer that cannot be read must not cost the plain counts beside it.
 * @param {any} raw A provider's answer, or its usage object.
 */
function pricedParts(raw) {
  try {
    const isAnswer = SIGNS_OF_AN_ANSWER.some((name) => name in raw)
    return JSON.parse(JSON.stringify(isAnswer ? pick(raw, PRICED_PARTS) : raw))
  } catch {
    return {}
  }
}

/**
 * @param {any} value
 * @param {any} kept
 * @returns {unknown}
 */
function pick(value, kept, placeholder = 0) {
  if (value == null || kept === true) return value ?? undefined
  if (typeof value === 'string') return value && String(placeholder)
  // Equal texts get equal placeholders.
  if (Array.isArray(value)) return value.map((item) => pick(item, kept, value.indexOf(item)))
  return Object.fromEntries(Object.keys(kept).map((name) => [name, pick(value[name], kept[name])]))
}

module.exports = { pricedParts }
