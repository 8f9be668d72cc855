'use strict'
// Preloaded into the Node programs under test, to keep them on loopback.

const { createRequire } = require('node:module')
const { Socket } = require('node:net')

const { connect } = Socket.prototype
Socket.prototype.connect = function (...args) {
    const [first, second] = args.flat()
    const host = first?.host ?? (typeof second === 'string' ? second : 'localhost')
    if (['127.0.0.1', '::1', 'localhost'].includes(host)) return connect.apply(this, args)
    process.nextTick(() => this.destroy(new Error(`the tests do not reach ${host}`)))
    return this
}

// LangChain downloads its tokenizer tables, and retries for minutes when it cannot. They are installed too.
const installed = createRequire(`${process.cwd()}/`)
const realFetch = globalThis.fetch
globalThis.fetch = async (resource, options) => {
    const table = /tiktoken.*\/js\/(\w+)\.json$/.exec(resource.url ?? resource)
    return table ? Response.json(installed(`js-tiktoken/ranks/${table[1]}`)) : realFetch(resource, options)
}
