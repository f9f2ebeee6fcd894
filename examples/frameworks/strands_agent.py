"""A Strands agent, served over A2A: `uvicorn strands_agent:app --port 8011`."""

from strands import Agent
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer

MODEL_URL = "http://127.0.0.1:8010/v1"  # scripted_model.py; put your own model in its place


def make_agent(context_id: str) -> Agent:
    model = OpenAIModel(model_id="scripted", client_args={"base_url": MODEL_URL, "api_key": "none"})
    # The mesh matches requests against the description.
    return Agent(model, name="travel", description="Plans journeys by train", callback_handler=None)


app = A2AServer(
    agent_factory=make_agent,
    http_url="http://127.0.0.1:8011",
    enable_a2a_compliant_streaming=True,  # without this, tokens are sent as progress reports
).to_starlette_app()
