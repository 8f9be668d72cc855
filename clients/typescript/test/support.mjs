// tests/integrations/typescript starts a real server, and names it and an admin key in the environment.
import assert from 'node:assert/strict'
import { createHash, randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { RunGuard } from 'runguard-client'

const { RUNGUARD_URL: serverUrl, RUNGUARD_ADMIN_KEY: adminKey } = process.env
assert(adminKey, 'These tests need a server. Run them with: make test ARGS=tests/integrations/typescript')

async function api(key, method, path, body) {
  const headers = { 'X-RunGuard-Key': key }
  const response = await fetch(`${serverUrl}/api${path}`, { method, headers, body: JSON.stringify(body) })
  assert(response.ok, await response.clone().text())
  return response.json()
}

/**
 * A new app behind a relay, which keeps the requests and plays the `faults` in order.
 * `guard` fails closed, so that no test passes by going unchecked.
 */
export async function setUp(t, policy = {}) {
  const appId = randomUUID()
  await api(adminKey, 'POST', '/apps', { app_id: appId })
  await api(adminKey, 'PUT', `/apps/${appId}/policy`, policy)
  const { key } = await api(adminKey, 'POST', `/apps/${appId}/keys`)
  const [faults, requests, log] = [[], [], []]

  const relay = createServer(async (request, response) => {
    const body = await text(request).catch(() => '')
    if (!body) return // the client's deadline has passed
    const id = request.headers['idempotency-key']
    requests.push({ path: request.url, id, body: JSON.parse(body), traceparent: request.headers.traceparent })
    const fault = faults.shift()
    if (fault === 'stall') return
    if (fault === 'stall in the body') return response.write('{')
    if (Array.isArray(fault)) {
      return response.writeHead(fault[0], { Location: '/elsewhere' }).end(JSON.stringify(fault[1]))
    }
    const headers = { 'X-RunGuard-Key': request.headers['x-runguard-key'], 'Idempotency-Key': id }
    const answer = await fetch(`${serverUrl}/api/guard`, { method: 'POST', headers, body })
    const content = await answer.text()
    if (fault === 'lose the answer') response.destroy()
    else response.writeHead(answer.status).end(content)
  }).listen(0, '127.0.0.1')
  await once(relay, 'listening')
  t.after(() => relay.close().closeAllConnections())

  const url = `http://127.0.0.1:${relay.address().port}`
  const logger = { warn: (line) => log.push(line) }
  const client = (settings) => new RunGuard({ url, key, deadlineMs: 60_000, logger, ...settings })
  const guard = client({ failOpen: false })
  const sent = (field) => requests.flatMap(({ body }) => body[field] ?? [])
  const spent = async (sessionId) => Number((await guard.run({ sessionId }).check()).budget.spentUsd)
  const operate = (path) => api(adminKey, 'POST', `/${path}?app_id=${appId}`, {})
  return { appId, operate, url, key, guard, client, faults, requests, log, sent, spent }
}

/** What a promise rejects with. */
export const failure = (promise) =>
  promise.then(
    () => assert.fail('It did not reject.'),
    (error) => error,
  )

let texts = 0

/** A text that is like no other, and the same in each run of the tests. */
export const fresh = () => createHash('sha256').update(`${texts++}`).digest('hex').replace(/.{8}/g, '$& ')
