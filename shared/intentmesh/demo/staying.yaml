# The peers that join the demo's mesh with --stay, so that each view of the console has something
# to show. Each gets the address of an agent of its own.
- id: translator  # fails every call
  trust: trusted
  skills:
    - id: translate
      description: Translate a phrase into another language
      examples: [translate good morning into French]
      cost_usd: 0.002
      effect: read
- id: units-north  # a newcomer
  skills:
    - id: convert-units
      description: Convert between metric and imperial units
      examples: [how many stones is 90 kg]
      keywords: [miles, stones]
      quality: 0.99
      cost_usd: 0.0001
      effect: read
- id: billing
  trust: trusted
  skills:
    - id: refund
      description: Refund an order
      examples: [refund order 1042, give the customer their money back]
      input_schema:
        type: object
        required: [order, amount]
        properties:
          order: {type: integer, description: The order's number}
          amount: {type: number, description: In dollars}
      cost_usd: 0.05
      effect: destructive
      approval: true
- id: mailer  # hangs up without an answer
  trust: trusted
  skills:
    - {id: send-invoice, description: Email an invoice to a customer, cost_usd: 0.01, effect: write}
- id: narrator  # streams
  trust: trusted
  skills:
    - id: dictate
      description: Read a text back slowly, a word at a time
      examples: ["dictate this slowly: a stream shows each word as soon as it arrives"]
      effect: read
- id: archivist  # drained, with a backlog
  trust: trusted
  drained: true
  skills:
    - {id: archive-ticket, description: Move a ticket to the archive, effect: write}
