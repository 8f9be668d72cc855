// Writes any value as text of bounded length: equal values alike, and different values differently.

const { isUtf8 } = require('node:buffer')
const { createHash } = require('node:crypto')
const { types } = require('node:util')

const DEEPEST = 32
// Beyond so many visits no object is written twice, since shared references can multiply without end.
const VISITS_WITH_REPEATS = 50_000

/** @param {string | Uint8Array} data */
const digest = (data) => createHash('sha256').update(data).digest('hex').slice(0, 16)

/**
 * The start and the end. A digest of the whole keeps different texts different.
 * @param {string} text
 * @param {number} limit
 */
function clip(text, limit) {
  if (text.length <= limit) return text
  const half = Math.floor(limit / 2)
  return `${text.slice(0, half)} … ${digest(text)} … ${text.slice(-half)}`
}

/**
 * Spells out lone surrogates, which UTF-8 cannot hold.
 * @param {string} text
 */
const wellFormed = (text) =>
  text.replace(/\p{Surrogate}/gu, (unit) => `\\u${unit.charCodeAt(0).toString(16)}`)

/**
 * JSON where possible. The server reads JSON inside a string, and takes what it cannot read as text.
 * @param {unknown} value
 * @param {number} [longestString]
 */
function asText(value, longestString = Infinity) {
  const ancestors = new Set()
  const seen = new Set()
  let visits = 0

  /**
   * @param {any} item
   * @returns {unknown}
   */
  function plain(item) {
    if (typeof item === 'string') return wellFormed(clip(item, longestString))
    if (typeof item === 'function') return `<function ${item.name}>`
    if (typeof item === 'bigint' || typeof item === 'symbol') return plain(String(item))
    if (typeof item === 'number' && !Number.isFinite(item)) return String(item)
    if (typeof item !== 'object' || item === null) return item
    const isRepeat = (++visits > VISITS_WITH_REPEATS ? seen : ancestors).has(item)
    if (isRepeat || ancestors.size >= DEEPEST) return '…'
    seen.add(item)
    ancestors.add(item)
    try {
      return plainObject(item)
    } catch {
      return '<unreadable>'
    } finally {
      ancestors.delete(item)
    }
  }

  /** @param {any} item */
  function plainObject(item) {
    if (Array.isArray(item)) return item.map(plain)
    if (item instanceof Error || types.isNativeError(item)) return plain(`${item.name}: ${item.message}`)
    if (types.isAnyArrayBuffer(item)) return plain(bytesAsText(Buffer.from(item)))
    if (ArrayBuffer.isView(item)) {
      return plain(bytesAsText(Buffer.from(item.buffer, item.byteOffset, item.byteLength)))
    }
    if (types.isMap(item)) return [...item].map(plain)
    if (types.isSet(item)) return [...item].map((member) => JSON.stringify(plain(member))).sort()
    if (typeof item.toJSON === 'function') return plain(item.toJSON())
    const keys = Object.keys(item).sort()
    const fields = Object.fromEntries(keys.map((key) => [wellFormed(key), plain(item[key])]))
    const prototype = Object.getPrototypeOf(item)
    if (!prototype || !Object.getPrototypeOf(prototype)) return fields
    if (item.toString !== Object.prototype.toString) return plain(String(item))
    // The fields of a class's instance may hold secrets, as a client's do.
    return `<${item.constructor.name} ${digest(JSON.stringify(fields))}>`
  }

  const data = plain(value)
  try {
    return typeof data === 'string' ? data : JSON.stringify(data ?? null)
  } catch {
    return '<too large>'
  }
}

/** @param {Buffer} bytes */
function bytesAsText(bytes) {
  const isText = bytes.length < 2 ** 24 && isUtf8(bytes) && !bytes.includes(0)
  return isText ? bytes.toString() : `<${bytes.length} bytes ${digest(bytes)}>`
}

module.exports = { asText, clip, digest, wellFormed }
