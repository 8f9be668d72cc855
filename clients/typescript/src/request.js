// One question to the server: a total deadline, idempotent retries, and reading the answer.
/** @import { Decision } from '../types/index.js' */

const http = require('node:http')
const https = require('node:https')
const { text } = require('node:stream/consumers')
const { setTimeout: sleep } = require('node:timers/promises')
const { version } = require('../package.json')
const { ConfigurationError, Unavailable } = require('./errors.js')
const { readDecision } = require('./wire.js')

const RETRY_PAUSES_MS = [20, 100]

/** Worth another try. */
class NoAnswer extends Error {}

/** RunGuard itself has answered with an error, so the same request would fail again. */
class Rejected extends ConfigurationError {
  code = ''
}

/**
 * @param {{ url: string, key: string, deadlineMs: number, traceparent?: string }} server
 * @param {string} body
 * @param {string} idempotencyKey
 * @param {boolean} [ref] whether the request keeps the process alive
 * @returns {Promise<Decision>}
 */
async function requestDecision({ url, key, deadlineMs, traceparent }, body, idempotencyKey, ref = true) {
  const deadline = new AbortController()
  const { signal } = deadline
  // After the event loop was blocked, an answer that has already arrived is read first.
  const timer = setTimeout(() => setImmediate(() => deadline.abort()), deadlineMs)
  if (!ref) timer.unref()
  const headers = {
    'X-RunGuard-Key': key,
    'Idempotency-Key': idempotencyKey,
    'Content-Type': 'application/json',
    'User-Agent': `runguard-typescript/${version}`,
    ...(traceparent && { traceparent }),
  }
  const attempt = async () => {
    const { status, content } = await post(`${url}/api/guard`, { headers, signal }, body, ref)
    return read(url, status, content.replaceAll(key, '[key]'))
  }
  try {
    for (const pause of RETRY_PAUSES_MS) {
      try {
        return await attempt()
      } catch (error) {
        if (!(error instanceof NoAnswer)) throw error
      }
      await sleep((pause * (1 + Math.random())) / 2, undefined, { signal, ref })
    }
    return await attempt()
  } catch (error) {
    throw signal.aborted ? new NoAnswer(`no answer within ${deadlineMs} ms`) : error
  } finally {
    clearTimeout(timer)
  }
}

/**
 * Unlike fetch, node:http follows no redirect, and gives up a pending connection when it is aborted.
 * @param {string} url
 * @param {http.RequestOptions} options
 * @param {string} body
 * @param {boolean} ref
 */
async function post(url, options, body, ref) {
  const { request } = url.startsWith('https:') ? https : http
  try {
    /** @type {http.IncomingMessage} */
    const response = await new Promise((resolve, reject) => {
      request(url, { ...options, method: 'POST' }, resolve)
        .on('socket', (socket) => ref || socket.unref())
        .on('error', reject)
        .end(body)
    })
    return { status: response.statusCode ?? 0, content: await text(response) }
  } catch (/** @type {any} */ error) {
    throw new NoAnswer(error.code ?? error.name) // the error itself may hold the request, and so the key
  }
}

/**
 * @param {string} url
 * @param {number} status
 * @param {string} content
 */
function read(url, status, content) {
  const answer = parse(content)
  if ((status === 200 || status === 409) && typeof answer.allowed === 'boolean') return readDecision(answer)
  const code = answer.detail && answer.code
  // Not retried: a retry that ran into the deadline would fail open, against the app's policy.
  if (code === 'store_unavailable') {
    throw new Unavailable(`RunGuard at ${url} refuses everything for now: ${answer.detail}`)
  }
  if (status >= 500 || status === 408 || status === 429 || code === 'incomplete_body') {
    throw new NoAnswer(code ? `status ${status}, ${code}` : `status ${status}`)
  }
  if (!code || status === 404) {
    throw new ConfigurationError(
      `url: ${url}/api/guard answered ${status}, but not with a decision. ` +
        'Give the address of the RunGuard server itself, with no redirect on the way.',
    )
  }
  throw Object.assign(new Rejected(`RunGuard answered ${status} (${code}). ${answer.detail}`), { code })
}

/**
 * @param {string} content
 * @returns {Record<string, any>}
 */
function parse(content) {
  try {
    return JSON.parse(content) ?? {}
  } catch {
    return {}
  }
}

module.exports = { NoAnswer, Rejected, requestDecision }
