'use strict'
// The little of @langchain/core that the node's reply needs.

class AIMessageChunk {
    constructor(fields) {
        Object.assign(this, fields)
    }
}

class BaseChatModel {
    async invoke(messages) {
        return (await this._generate(messages)).generations[0].message
    }

    generate([messages]) {
        return this.invoke(messages)
    }
}

module.exports = { AIMessageChunk, BaseChatModel }
