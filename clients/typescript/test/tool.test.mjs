import assert from 'node:assert/strict'
import { EventEmitter } from 'node:events'
import { test } from 'node:test'
import { ConfigurationError, Tripped } from 'runguard-client'
import { failure, fresh, setUp } from './support.mjs'

const named = { name: 'work' }

test("a loop's fourth call never runs", async (t) => {
  const { guard } = await setUp(t)
  let calls = 0
  const search = guard.tool(function search() {
    calls++
    return 'No results.'
  })
  const loop = guard.run().enter(async () => {
    for (let step = 0; step < 20; step++) await search('refund policy')
  })
  await assert.rejects(loop, Tripped)
  assert.equal(calls, 3)
})

for (const [kind, page] of Object.entries({ text: fresh, 'unread responses': () => new Response(fresh()) })) {
  test(`40 pages of ${kind} pass`, async (t) => {
    const { guard, sent } = await setUp(t)
    const read = guard.run().tool(page, named)
    for (let number = 1; number <= 40; number++) await read({ page: number })
    assert.equal(sent('results').length, 40)
  })
}

test('concurrent runs keep their own calls, and a bound tool needs no entered run', async (t) => {
  const { guard, client, requests } = await setUp(t)
  const work = guard.tool(fresh, named)
  const talk = (sessionId) =>
    guard.run({ sessionId }).enter(async () => {
      await work(sessionId)
      await client()
        .run()
        .enter(() => work(sessionId))
    })
  await Promise.all(['a', 'b', 'c'].map(talk))
  await assert.rejects(work('outside'), ConfigurationError)
  const events = new EventEmitter()
  const bound = guard.run({ sessionId: 'd' }).tool(fresh, named)
  await new Promise((resolve) => events.on('go', () => resolve(bound('d'))).emit('go'))
  const calls = requests.map(({ body }) => body).filter((body) => body.tool_name)
  assert.equal(calls.length, 7)
  for (const call of calls) assert.equal(call.session_id, call.tool_args)
})

test('a tool keeps `this` and its arguments, and `args` chooses what is sent', async (t) => {
  const { guard, sent } = await setUp(t)
  function greet(name, token) {
    return this.word + name + token.length
  }
  const owner = { word: 'Hi ', greet: guard.run().tool(greet, { args: (name) => ({ name }) }) }
  assert.equal(await owner.greet('Ada', 'secret'), 'Hi Ada6')
  assert.deepEqual([sent('tool_name'), sent('tool_args')], [['greet'], ['{"name":"Ada"}']])
  assert.throws(() => guard.tool(() => 1), /name/)
})

test('results carry HTTP statuses, and reach the caller untouched', async (t) => {
  const { guard, sent } = await setUp(t)
  const thrown = (fields) => Object.assign(new Error('No'), fields)
  const error = 'Error: No'
  const response = new Response('Busy', { status: 503 })
  const cases = [
    [response, { status_code: 503 }],
    [
      { status: 404, headers: {}, data: 'Gone' },
      { output: 'Gone', status_code: 404 },
    ],
    [{ statusCode: 500 }, { output: '{"statusCode":500}', status_code: 500 }],
    [{ status: 404 }, { output: '{"status":404}' }],
    [{ isError: true }, { output: '{"isError":true}', error: true }],
    [undefined, { output: 'null' }],
    [thrown({ response: { status: 429 } }), { error, status_code: 429 }],
    [
      new Response('', { status: 429, headers: { 'Retry-After': '7' } }),
      { status_code: 429, retry_after: '7' },
    ],
    [
      thrown({ response: { status: 429, headers: { 'Retry-After-Ms': '1500' } } }),
      { error, status_code: 429, retry_after: 1.5 },
    ],
    [thrown({ cause: thrown({ code: 'ECONNREFUSED' }) }), { error, http_error: true }],
    [thrown({ status: 127 }), { error }],
  ]
  for (const [value, expected] of cases) {
    const work = guard.run().tool(() => (value instanceof Error ? Promise.reject(value) : value), named)
    assert.equal(await (value instanceof Error ? failure(work()) : work()), value)
    const { call_id, ...result } = sent('results').at(-1)
    assert.deepEqual([result, call_id], [expected, sent('call_id').at(-1)])
  }
  assert.equal(await response.text(), 'Busy')
})

test('a failing service trips http_failure', async (t) => {
  const { guard } = await setUp(t)
  const get = guard.run().tool(() => new Response('Down', { status: 503 }), named)
  const loop = async () => {
    for (let step = 0; step < 30; step++) await get(fresh())
  }
  assert.equal((await failure(loop())).decision.reason, 'http_failure')
})

test('a generator is not consumed, and a failed report does not lose a result', async (t) => {
  const { guard, client, faults, requests, log } = await setUp(t)
  const pages = guard.run().tool(function* pages() {
    yield 1
  })
  assert.deepEqual([...(await pages())], [1])
  assert.equal(requests.length, 1)
  faults.push(undefined, ...Array(6).fill([500, '']))
  assert.equal(await guard.run().tool(() => 7, named)(), 7)
  assert.match(log[0], /not reported/)
  assert.equal(
    await client()
      .run()
      .tool(() => 8, named)(),
    8,
  )
  assert.equal(requests.length, 8) // an unanswered call has no report
})

test('the server accepts any value, and different ones stay different', async (t) => {
  const { guard, sent, log } = await setUp(t)
  const web = Array.from({ length: 30 }, () => [])
  for (const node of web) node.push(...web)
  let deep = []
  for (let level = 0; level < 50_000; level++) deep = [deep]
  const revoked = Proxy.revocable([], {})
  revoked.revoke()
  class Client {
    constructor(token) {
      this.token = token
    }
  }
  const long = 'x'.repeat(5_000_000)
  const values = [
    ...[
      web,
      deep,
      10n ** 40n,
      { id: 1n },
      new TypeError('Bad'),
      Number.NaN,
      Symbol('s'),
      fresh,
      { no: revoked.proxy },
    ],
    ...[Buffer.from([255, 1]), new Uint8Array([255, 2]).buffer, Buffer.from('text'), new Float32Array(9e6)],
    ...[`${long}a${long}`, `${long}b${long}`, { path: 'a.txt', content: long }, '😀'.repeat(70_001)],
    ...['\ud800', '\ud801', { '\udc00': '\0' }, '{{ name }}', '[object Object]', /a/, new Date(0)],
    ...[
      new Map([[1, 2]]),
      new Set([2, 1]),
      new URL('http://localhost/a'),
      new Client('secret 1'),
      new Client('secret 2'),
    ],
  ]
  for (const value of values) assert.equal(await guard.run().tool((x) => x, named)(value), value)
  assert.deepEqual(log, [])
  assert.equal(new Set(sent('tool_args')).size, values.length)
  assert(sent('tool_args').every((text) => text.length < 65_000 && !text.includes('secret')))
  assert(sent('tool_args').some((text) => text.endsWith('"path":"a.txt"}')))

  const toolCalls = Array.from({ length: 128 }, (_, n) => ({
    toolName: `{{${n}}}`,
    toolArgs: `${n}${'é'.repeat(1e5)}`,
  }))
  const context = { messages: [{ image: long }, long.replaceAll('xx', 'x ')], automatic: true }
  await guard
    .run()
    .check({ toolCalls, context })
    .catch((error) => assert(error instanceof Tripped, error))
})

test('the order of keys makes no difference, and a shared object is no cycle', async (t) => {
  const { guard, sent } = await setUp(t)
  const shared = { n: 1 }
  await guard.run().check({ toolName: 'work', toolArgs: { b: shared, a: shared } })
  assert.deepEqual(sent('tool_args'), ['{"a":{"n":1},"b":{"n":1}}'])
})
