// Has the Vercel AI SDK fetch each answer under its adapter, whole and streamed, each in a session of its own.
import { createRequire } from 'node:module'

const require = createRequire(`${process.cwd()}/`)
const { RunGuard } = require('./src/index.js')
const { guarded } = require('./src/ai/index.js')
const load = (name) => import(require.resolve(name))
const { generateText, streamText } = await load('ai')

const guard = new RunGuard({ deadlineMs: 60_000, failOpen: false })

async function settingsOf({ route, model, host, url }) {
  // The SDK believes that it calls the answer's host. Each request is turned to the mock.
  const toMock = (address, request) => fetch(url + new URL(address).pathname, request)
  const options = { apiKey: 'k', baseURL: host ? 'https://api.groq.com/openai/v1' : url, fetch: toMock }
  if (route === 'messages') return { model: (await load('@ai-sdk/anthropic')).createAnthropic(options)(model) }
  if (route.startsWith('models/')) return { model: (await load('@ai-sdk/google')).createGoogle(options)(model) }
  const openai = (await load('@ai-sdk/openai')).createOpenAI(options)
  if (route !== 'responses') return { model: openai.chat(model) }
  const tools = {
    browse: openai.tools.webSearch(),
    draw: openai.tools.imageGeneration(),
    compute: openai.tools.codeInterpreter(),
  }
  return { model: openai(model), tools }
}

for (const [name, answer] of Object.entries(JSON.parse(process.argv[2]))) {
  const settings = { ...(await settingsOf(answer)), prompt: 'Hi' }
  await guarded(generateText, { guard, sessionId: `${name}, whole` })(settings)
  await guarded(streamText, { guard, sessionId: `${name}, streamed` })(settings).consumeStream()
}
