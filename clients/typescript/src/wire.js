// Between the client's objects and the JSON of POST /api/guard.
/** @import { Decision } from '../types/index.js' */

const { ConfigurationError } = require('./errors.js')
const { pricedParts } = require('./raw-usage.js')
const { asText, clip, digest, wellFormed } = require('./text.js')

const VALUE_CHARACTERS = 64_000
const LIST_CHARACTERS = 300_000 // shared by a batch's values, so that the body stays below the server's limit
const MESSAGES_BYTES = 3_000_000
const BYTES_PER_TOKEN = 4
const NAME_CHARACTERS = 200

// The server takes such a text for a workflow's wiring mistake. Here it is only what a tool returned.
const LIKE_A_TEMPLATE = /^\s*(=?\{\{|\[object Object\])/
const UNFIT_NAME = /\{|\[object Object\]|^\s*$|^undefined$|^\w+\.[a-z]+_id$/
// So much of it is enough for the server to count an attachment.
const ENCODED_DATA_KEPT = 4000

/** @param {string} name */
const snakeCase = (name) => name.replace(/[A-Z]|\d+/g, (start) => `_${start.toLowerCase()}`)

/** @param {object} fields */
const camelCased = (fields) =>
  Object.fromEntries(
    Object.entries(fields)
      .filter(([, value]) => value !== null)
      .map(([name, value]) => [name.replace(/_(.)/g, (_, letter) => letter.toUpperCase()), value]),
  )

/**
 * What the agent made is tidied. What the programmer wrote is left for the server to judge.
 * @param {object} fields
 */
function encode(fields) {
  try {
    return JSON.stringify(tidy(fields, VALUE_CHARACTERS), (_, value) =>
      typeof value === 'string' || typeof value === 'bigint' ? wellFormed(String(value)) : value,
    )
  } catch (error) {
    throw new ConfigurationError(`A field cannot be written as JSON. ${error}`)
  }
}

/**
 * @param {unknown} fields
 * @param {number} limit
 * @returns {unknown}
 */
function tidy(fields, limit) {
  if (typeof fields !== 'object' || fields === null) return fields
  const given = Object.entries(fields).filter(([, value]) => value !== undefined)
  return Object.fromEntries(
    given.map(([name, value]) => [snakeCase(name), tidyField(snakeCase(name), value, limit)]),
  )
}

/**
 * @param {string} name
 * @param {any} value
 * @param {number} limit
 */
function tidyField(name, value, limit) {
  if (value === null && name !== 'output') return null
  switch (name) {
    case 'tool_name':
    case 'call_id':
    case 'worker':
    case 'model':
      return asName(value)
    case 'tool_args':
    case 'remark':
    case 'output':
      return sendable(value, limit)
    case 'error':
    case 'http_error':
      return typeof value === 'boolean' ? value : sendable(value, limit)
    case 'tool_calls':
    case 'results': {
      const items = [value].flat()
      return items.map((item) => tidy(item, Math.min(limit, LIST_CHARACTERS / items.length)))
    }
    case 'context':
      return tidy(value.messages == null ? value : withSendableMessages(value), limit)
    case 'raw':
      return pricedParts(value)
    case 'usage':
    case 'delegation_data':
      return tidy(value, limit)
    default:
      return value
  }
}

/**
 * A name that a model may have made up, as an id that the server accepts.
 * @param {unknown} value
 */
function asName(value) {
  const name = asText(value)
  if (name.length <= NAME_CHARACTERS && !UNFIT_NAME.test(name)) return name
  return `${name.slice(0, 40).replace(/[^A-Za-z0-9]/g, '_')}#${digest(name)}`
}

/**
 * @param {unknown} value
 * @param {number} limit
 */
function sendable(value, limit) {
  let text = asText(value, typeof value === 'string' ? Infinity : limit)
  if (text.length > limit && typeof value === 'object' && text.startsWith('{')) {
    // Clip the long fields alone, so that a path or a URL beside them still counts as a field.
    text = asText(value, Math.max(limit / (2 * Object.keys(value ?? {}).length || 1), 200))
  }
  text = clip(text, limit)
  return LIKE_A_TEMPLATE.test(text) ? `\`${text}\`` : text
}

/** @param {{ messages: unknown, tokens?: number }} context */
function withSendableMessages(context) {
  const text = withoutAttachments(context.messages)
  const size = Buffer.byteLength(text)
  if (size <= MESSAGES_BYTES) return { ...context, messages: sendable(text, Infinity) }
  return { ...context, tokens: context.tokens ?? Math.floor(size / BYTES_PER_TOKEN), messages: undefined }
}

/** @param {unknown} value */
const withoutAttachments = (value) =>
  asText(value).replace(/[A-Za-z0-9+/]+/g, (data) => data.slice(0, ENCODED_DATA_KEPT))

/** @param {unknown} value */
const estimateTokens = (value) => Math.ceil(Buffer.byteLength(withoutAttachments(value)) / BYTES_PER_TOKEN)

/**
 * @param {Record<string, any>} answer
 * @returns {Decision}
 */
function readDecision(answer) {
  return {
    allowed: answer.allowed,
    unreachable: false,
    degraded: false,
    local: false,
    message: '',
    userMessage: '',
    halt: false,
    retryable: false,
    warnings: [],
    checks: {},
    evidence: {},
    ...camelCased(answer),
    budget: camelCased(answer.budget ?? {}),
  }
}

module.exports = { BYTES_PER_TOKEN, encode, estimateTokens, readDecision }
