/** @import { Decision } from '../types/index.js' */

class RunGuardError extends Error {}

class Tripped extends RunGuardError {
  /** @readonly */
  name = 'Tripped'

  /** @param {Decision} decision */
  constructor(decision) {
    super(decision.message)
    this.decision = decision
    this.userMessage = decision.userMessage
  }
}

class Unavailable extends RunGuardError {
  /** @readonly */
  name = 'Unavailable'
}

class ConfigurationError extends RunGuardError {
  /** @readonly */
  name = 'ConfigurationError'
}

module.exports = { ConfigurationError, RunGuardError, Tripped, Unavailable }
