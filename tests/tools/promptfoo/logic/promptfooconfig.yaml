prompts: [file://brief.j2]
providers: [openai:chat:small]
tests:
  - vars:
      guest: {name: Ada, nights: 2}
      member: true
      extras: [{item: cot}, {item: parking}]
      policy: file://policy.txt
      request: Can I bring a dog?
    assert:
      - {type: contains, value: 'ADA'}
      - {type: contains, value: parking}
  - vars:
      guest: {name: Ben, nights: 1}
      member: false
      extras: []
      policy: file://policy.txt
      request: 'What does this mean: {{policy}}'
    assert:
      - {type: contains, value: is a member}
