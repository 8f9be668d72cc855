'use strict'
// Run in a Flowise installation. Calls the proxy with its LangChain.js, retries left at their default, and
// prints how many requests each call made. Usage: langchain_retries.js RUNGUARD_URL KEY

const installed = require('node:module').createRequire(`${process.cwd()}/`)
const { ChatAnthropic } = installed('@langchain/anthropic')
const { ChatOpenAI } = installed('@langchain/openai')

const [url, key] = process.argv.slice(2)
const apiKey = `${key}:sk-test`

let requests = 0
const client = {
    defaultHeaders: { 'X-Session-ID': 's' },
    fetch: (...args) => (requests++, fetch(...args))
}
const openai = { model: 'gpt-4o-mini', apiKey, configuration: { ...client, baseURL: `${url}/v1` } }
const models = {
    'chat completions': new ChatOpenAI(openai),
    responses: new ChatOpenAI({ ...openai, useResponsesApi: true }),
    messages: new ChatAnthropic({
        model: 'claude-haiku-4-5',
        apiKey,
        anthropicApiUrl: url,
        clientOptions: client
    })
}

async function main() {
    const outcomes = {}
    for (const [format, model] of Object.entries(models)) {
        for (const method of ['invoke', 'stream']) {
            requests = 0
            // Long enough for a retry, which comes within two seconds.
            const call = model[method]('Hello', { signal: AbortSignal.timeout(10_000) })
            const error = await call.then(
                () => 'none',
                ({ message }) => message
            )
            outcomes[`${format}, ${method}`] = { requests, error }
        }
    }
    process.stdout.write(`\n${JSON.stringify(outcomes)}\n`, () => process.exit())
}

main()
