"""Chat templates that treat plain conversations as each family's published one does."""

CHATML = r"""
{%- for turn in messages %}
    {{- '<|im_start|>' + turn.role + '\n' + turn.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
"""


def chatml_with_default(system: str) -> str:
    opening = f"<|im_start|>system\n{system}<|im_end|>\n"
    return "{% if messages[0].role != 'system' %}" + opening + "{% endif %}" + CHATML


SMOLLM2 = chatml_with_default(
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
)
QWEN2 = chatml_with_default("You are Qwen, created by Alibaba Cloud. You are a helpful assistant.")

QWEN3 = r"""
{%- set query = namespace(at=messages | length) %}
{%- for turn in messages %}
    {%- set text = turn.content %}
    {%- set from_tool = text.startswith('<tool_response>') and text.endswith('</tool_response>') %}
    {%- if turn.role == 'user' and not from_tool %}{% set query.at = loop.index0 %}{% endif %}
{%- endfor %}
{%- for turn in messages %}
    {{- '<|im_start|>' + turn.role + '\n' }}
    {%- set pieces = turn.content.split('</think>') %}
    {%- set thinks = turn.role == 'assistant' and pieces | length > 1 %}
    {%- set thought = pieces[0].split('<think>')[-1].strip('\n') if thinks else '' %}
    {%- if turn.role == 'assistant' and loop.index0 > query.at and (loop.last or thought) %}
        {{- '<think>\n' + thought + '\n</think>\n\n' + pieces[-1].lstrip('\n') }}
    {%- else %}
        {{- pieces[-1].lstrip('\n') if thinks else turn.content }}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}
"""

_LLAMA_TURNS = r"""
{%- for turn in turns %}
    {{- '<|start_header_id|>' + turn.role + '<|end_header_id|>\n\n' }}
    {{- turn.content | trim + '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|start_header_id|>assistant<|end_header_id|>\n\n' }}
{%- endif %}
"""
LLAMA3 = "{{ bos_token }}{% set turns = messages %}" + _LLAMA_TURNS

_LLAMA_DATED_SYSTEM = r"""
{%- set has_system = messages[0].role == 'system' %}
{%- set turns = messages[1:] if has_system else messages %}
{{- bos_token + '<|start_header_id|>system<|end_header_id|>\n\n' }}
{{- 'Cutting Knowledge Date: December 2023\nToday Date: ' + today + '\n\n' }}
{{- (messages[0].content | trim if has_system else '') + '<|eot_id|>' }}
"""
LLAMA3_1 = "{% set today = '26 Jul 2024' %}" + _LLAMA_DATED_SYSTEM + _LLAMA_TURNS

_LLAMA_CLOCK = r"""
{%- if date_string is defined %}{% set today = date_string %}
{%- elif strftime_now is defined %}{% set today = strftime_now('%d %b %Y') %}
{%- else %}{% set today = '26 Jul 2024' %}
{%- endif %}
"""
LLAMA3_2 = _LLAMA_CLOCK + _LLAMA_DATED_SYSTEM + _LLAMA_TURNS
