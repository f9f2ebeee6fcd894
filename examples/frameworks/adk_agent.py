"""A Google ADK agent, served over A2A: `uvicorn adk_agent:app --port 8012`."""

from google.adk.a2a.converters.request_converter import convert_a2a_request_to_agent_run_request
from google.adk.a2a.executor.a2a_agent_executor import A2aAgentExecutor
from google.adk.a2a.executor.config import A2aAgentExecutorConfig
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.integrations.openai import OpenAILlm

MODEL_URL = "http://127.0.0.1:8010/v1"  # scripted_model.py; put your own model in its place


def make_agent() -> LlmAgent:
    model = OpenAILlm(model="scripted", base_url=MODEL_URL, api_key="none")
    # The mesh matches requests against the description.
    return LlmAgent(name="station", description="Knows the station's platforms", model=model)


# `to_a2a(agent)` alone works, and sends each answer whole. The next two functions make it stream.
def streaming_request(*args):
    request = convert_a2a_request_to_agent_run_request(*args)
    request.run_config.streaming_mode = StreamingMode.SSE
    return request


def streaming_executor(runner, as_artifact=True):
    config = A2aAgentExecutorConfig(request_converter=streaming_request)
    return A2aAgentExecutor(runner=runner, config=config, force_new_version=as_artifact)


app = to_a2a(make_agent(), host="127.0.0.1", port=8012, agent_executor_factory=streaming_executor)
