from intentmesh import Agent

agent = Agent("greeter")


@agent.skill(examples=["say hello to Ada", "welcome our colleague"], effect="read", cost_usd=0.001)
def greet(name: str, excited: bool = False) -> str:
    """Greet someone by name."""
    return f"Hello, {name}{'!' if excited else '.'}"


handler = agent.lambda_handler  # on Lambda; anywhere else, `uvicorn agent:agent`
