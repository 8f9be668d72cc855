// Reads what a tool returned or threw as a result, with the HTTP status where one shows.
/** @import { Result } from '../types/index.js' */

const CAUSES_FOLLOWED = 5
// The codes and names of Node, fetch, axios and the model SDKs.
const NO_RESPONSE =
  /^(ECONN(REFUSED|RESET|ABORTED)|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|ERR_NETWORK|UND_ERR_(SOCKET|\w+_TIMEOUT)|TimeoutError|APIConnection\w*Error)$/

/**
 * A stream has no result, because reading it would take it from the caller.
 * @param {any} value
 * @returns {Result | undefined}
 */
function resultOfValue(value) {
  try {
    const statusCode = statusOf(value)
    const body = statusCode && value.headers ? (value.data ?? value.body) : value
    const wait = waitOf(statusCode, value?.headers)
    if (isStream(body)) return statusCode ? { statusCode, ...wait } : undefined
    return { output: body ?? null, statusCode, ...wait, error: value?.isError === true || undefined }
  } catch {
    return { output: value } // an object whose properties throw has no status
  }
}

/**
 * @param {any} error
 * @returns {Result}
 */
function resultOfError(error) {
  const result = { error: error || true }
  try {
    for (let cause = error, depth = 0; cause && depth < CAUSES_FOLLOWED; cause = cause.cause, depth++) {
      const { response } = cause
      const statusCode = statusOf(cause) ?? [response?.status, response?.statusCode].find(isStatus)
      const headers = cause.headers ?? cause.responseHeaders ?? response?.headers
      if (statusCode) return { ...result, statusCode, ...waitOf(statusCode, headers) }
      const names = [cause.code, cause.name, cause.constructor?.name]
      if (names.some((name) => NO_RESPONSE.test(name))) return { ...result, httpError: true }
    }
  } catch {
    // An error whose properties throw has no status.
  }
  return result
}

/**
 * The wait that a failed answer asks for.
 * @param {number | undefined} statusCode
 * @param {any} headers
 * @returns {Result}
 */
function waitOf(statusCode, headers) {
  if (!headers || !statusCode || statusCode < 400) return {}
  /** @param {string} name */
  const read = (name) =>
    headers.get?.(name) ?? Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1]
  const retryAfter = Number(read('retry-after-ms')) / 1000 || read('retry-after')
  return retryAfter == null ? {} : { retryAfter }
}

/**
 * `status` means many things, such as an exit code, except beside headers.
 * @param {any} owner
 * @returns {number | undefined}
 */
const statusOf = (owner) =>
  [owner?.statusCode, owner?.status_code, owner?.headers && owner.status].find(isStatus)

/** @param {any} value */
const isStatus = (value) => Number.isInteger(value) && value >= 100 && value <= 599

/** @param {any} value */
const isStream = (value) =>
  typeof value?.[Symbol.asyncIterator] === 'function' ||
  (typeof value?.next === 'function' && typeof value[Symbol.iterator] === 'function')

module.exports = { resultOfError, resultOfValue }
