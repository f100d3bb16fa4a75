prompts: [file://chat.yaml]
providers: [openai:chat:small]
defaultTest: file://defaults.yaml
assertionTemplates:
  hasTotal:
    type: is-json
    value: {type: object, required: [total]}
tests: [file://cases/*.yaml]
scenarios:
  - config:
      - vars: {currency: euros}
      - vars: {currency: pounds}
    tests:
      - vars: {receipt: '{"total": 3}'}
        assert:
          - $ref: '#/assertionTemplates/hasTotal'
          - {type: not-contains, value: '{{currency}}'}
