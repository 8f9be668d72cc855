const { ConfigurationError, RunGuardError, Tripped, Unavailable } = require('./errors.js')
const { RunGuard } = require('./guard.js')

/** @satisfies {typeof import('../types/index.js')} */
const _declared = { ConfigurationError, RunGuard, RunGuardError, Tripped, Unavailable }

// Node finds the names for `import` only in a literal like this one.
module.exports = { ConfigurationError, RunGuard, RunGuardError, Tripped, Unavailable }
