"""The interfaces to the clock, the store and peers. Adapters implement them."""
