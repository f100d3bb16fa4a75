prompts: file://wordings.txt
providers: [openai:chat:small]
tests: file://tickets.csv
