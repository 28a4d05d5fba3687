type: graph
description: Drafts a reply to a customer. One about money needs a person's yes.
nodes:
  sort: classifier
  answer: {agent: support, input: input}
  refund: {agent: billing, input: input}
  confirm: {approval: Send this reply?}
edges:
  - {from: sort, to: refund, when: "kind == 'billing'"}
  - {from: sort, to: answer}
  - {from: refund, to: confirm}
