'use strict'

class RunGuardApi {
    label = 'RunGuard API'
    name = 'runGuardApi'
    version = 1.0
    description = 'Create a guard key with <code>runguard keys create --app YOUR_APP</code>.'
    inputs = [{ label: 'Guard Key', name: 'runGuardKey', type: 'password' }]
}

module.exports = { credClass: RunGuardApi }
