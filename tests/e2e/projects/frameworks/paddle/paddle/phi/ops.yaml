- op: answer
  value: 41
