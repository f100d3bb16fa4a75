prompts: [file://chat.json]
providers:
  - id: openai:chat:small
    config: {seed: 7, stop: [END]}
defaultTest:
  vars: {shopName: Mill Lane Cycles}
  assert:
    - {type: not-icontains, value: rival}
    - {type: contains, value: '{{shopName}}'}
tests:
  - vars: {question: 'Is the "Swift" in stock?'}
    assert:
      - {type: contains-all, value: [Swift, stock]}
  - vars: {question: 'Is your Rival cheaper?'}
  - vars: {question: "Two lines\nabout {braces}", shopName: Quay Bikes}
    assert:
      - {type: contains-any, value: ['a, b', tyres]}
  - vars: {question: 'Do you open on Sunday?'}
