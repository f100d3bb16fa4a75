- role: system
  content: 'Give JSON, in {{ currency | upper }}.'
- role: user
  content: '{{receipt}}'
