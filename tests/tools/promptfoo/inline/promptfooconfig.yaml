description: Two wordings on two models
prompts:
  - 'Put this into {{language}}: {{phrase}}'
  - |
    You translate for a ferry company.
    {{ language }}, please: {{ phrase }}
providers:
  - openai:chat:small
  - id: openai:chat:large
    config: {temperature: 0.4, max_tokens: 60, top_p: 0.9}
tests:
  - vars:
      language: [Welsh, Dutch]
      phrase: [The boat leaves at nine, Dogs travel free]
    assert:
      - {type: icontains, value: BOAT}
  - description: Keeps the fare
    vars: {language: Danish, phrase: 'A return costs 007 & <more>'}
    assert:
      - {type: regex, value: '\d{3}'}
      - {type: not-contains, value: ferry}
