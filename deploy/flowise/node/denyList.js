'use strict'
// How to let Flowise reach a local RunGuard. The first variable alone would drop the whole deny list.

const VARIABLES = [
    'HTTP_SECURITY_CHECK=false',
    'HTTP_DENY_LIST=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,169.254.0.0/16,fc00::/7,fe80::/10'
]

const fixWith = (variables) =>
    `For a RunGuard on the same machine, start Flowise with these variables:${variables}` +
    "On a private network, take RunGuard's range out of the list and add 0.0.0.0,127.0.0.0/8,::1 instead."

const DENY_LIST_FIX = fixWith(` ${VARIABLES.join(' ')} (both are needed). `)
// The chat cuts off a long word, but gives a code block a scroll bar and a copy button.
const DENY_LIST_FIX_MARKDOWN = fixWith(['\n', '```sh', ...VARIABLES, '```', '\n'].join('\n'))

module.exports = { DENY_LIST_FIX, DENY_LIST_FIX_MARKDOWN }
