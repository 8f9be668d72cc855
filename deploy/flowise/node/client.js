'use strict'
// Asks RunGuard within a deadline. Every failure lets the agent carry on, and is logged.

const { randomUUID } = require('node:crypto')
const { setTimeout: sleep } = require('node:timers/promises')
const { secureAxiosRequest } = require('../../../src/httpSecurity')

const RETRY_AFTER_MS = 50
// A RunGuard that has hung would otherwise cost the agent a whole deadline at every step.
const TIMEOUTS_BEFORE_REST = 2
const REST_MS = 10_000

const DENY_LIST_FIX =
    "Flowise's deny list blocks the RunGuard URL. Start Flowise with HTTP_SECURITY_CHECK=false, and " +
    'list in HTTP_DENY_LIST the ranges that should stay blocked.'

const isDenied = (error) => /denied by policy/.test(error.message)
const isTransient = (status) => status === 429 || status >= 500

/** Returns `ask(step)`, which resolves to RunGuard's decision, or to null when there is none. */
function createClient({ url, key, deadlineMs, common, log }) {
    let timeouts = 0
    let restUntil = 0
    let { overrides } = common

    async function post(body, signal) {
        const headers = { 'X-RunGuard-Key': key, 'Idempotency-Key': randomUUID() }
        // Flowise's own client applies the operator's deny list. No redirects: they would carry the key.
        const send = () => secureAxiosRequest({ method: 'POST', url, headers, data: body, signal }, 0)
        try {
            const response = await send()
            if (!isTransient(response.status)) return response
        } catch (error) {
            if (isDenied(error)) throw error
        }
        await sleep(RETRY_AFTER_MS, undefined, { signal })
        return send()
    }

    /** A mistake in an override must not cost the agent its whole guard. */
    async function decide(step, signal) {
        const body = { ...common, overrides, ...step }
        const response = await post(body, signal)
        if (!body.overrides || response.status !== 422 || !/^overrides\b/.test(response.data?.detail))
            return response
        log(
            'error',
            `The node's overrides are ignored, and the app's policy applies. ${response.data.detail}`
        )
        overrides = undefined
        return post({ ...body, overrides }, signal)
    }

    function unguarded(level, why) {
        log(level, `NOT GUARDED, the agent carries on. ${why}`.replaceAll(key, '[key]'))
        return null
    }

    return async function ask(step) {
        if (Date.now() < restUntil) return null
        const deadline = new AbortController()
        const timer = setTimeout(() => deadline.abort(), deadlineMs)
        // The signal alone would not end a slow name lookup.
        const expired = new Promise((_, reject) => deadline.signal.addEventListener('abort', reject))
        try {
            const { status, data } = await Promise.race([decide(step, deadline.signal), expired])
            timeouts = 0
            if (data?.degraded) return unguarded('warn', 'RunGuard cannot reach its state store.')
            if ((status === 200 && data?.allowed === true) || (status === 409 && data?.allowed === false)) {
                return data
            }
            // Sent only when the policy says `on_store_failure: deny`.
            if (data?.code === 'store_unavailable') return { ...data, reason: data.code }
            const why = `RunGuard answered ${status}: ${data?.detail ?? 'no decision. Check the RunGuard URL.'}`
            return unguarded(isTransient(status) ? 'warn' : 'error', why)
        } catch (error) {
            if (isDenied(error)) return unguarded('error', DENY_LIST_FIX)
            if (!deadline.signal.aborted) {
                return unguarded('warn', `RunGuard cannot be reached: ${error.message || error.code}.`)
            }
            const rest = ++timeouts >= TIMEOUTS_BEFORE_REST
            if (rest) restUntil = Date.now() + REST_MS
            const next = rest ? ` Asking again in ${REST_MS / 1000} s.` : ''
            return unguarded('warn', `RunGuard did not answer within ${deadlineMs} ms.${next}`)
        } finally {
            clearTimeout(timer)
        }
    }
}

module.exports = { createClient }
