"""Conversations: one mechanism behind `conversation_id`, `follows`, A2A contexts and chat.

`joining` finds a request's conversation, `addressing` chooses the turn's skill and peer, and
`storing` reads and writes what is remembered. Each conversation is private to one caller and one
forwarded user.
"""
