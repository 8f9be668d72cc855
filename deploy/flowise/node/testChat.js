'use strict'
// Tells the builder's test chat from an end user's chat. Flowise gives its nodes no sign of that, but the
// canvas posts to a route of its own, and Node announces each request that the process serves.

const { subscribe } = require('node:diagnostics_channel')

const ROUTE = '/api/v1/internal-prediction/'
const openRequests = new Set()

subscribe('http.server.request.start', ({ request, response }) => {
    if (!request.url.startsWith(ROUTE) || request.headers['x-request-from'] !== 'internal') return
    openRequests.add(request)
    response.once('close', () => openRequests.delete(request))
})

/** By the time that a node runs, Flowise has put the signed-in user and the parsed body on the request. */
const isTestChat = (chatId) =>
    Boolean(chatId) && [...openRequests].some(({ user, body }) => user && body?.chatId === chatId)

module.exports = { isTestChat }
