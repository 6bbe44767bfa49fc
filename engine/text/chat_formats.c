#include "engine/text/chat_formats.h"

#include <stddef.h>

/* clang-format off */
#define CHATML_DEFAULT_SYSTEM(text) \
    "{%- if messages[0].role != 'system' %}\n" \
    "    {{- '<|im_start|>system\\n" text "<|im_end|>\\n' }}\n" \
    "{%- endif %}\n"

#define CHATML \
    "{%- for message in messages %}\n" \
    "    {{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}\n" \
    "{%- endfor %}\n" \
    "{%- if add_generation_prompt %}\n" \
    "    {{- '<|im_start|>assistant\\n' }}\n" \
    "{%- endif %}\n"

/* Thoughts are kept only after the last user message that is not a tool's response. */
#define QWEN3 \
    "{%- set last = namespace(query=messages | length) %}\n" \
    "{%- for message in messages %}\n" \
    "    {%- if message.role == 'user' and not (message.content.startswith('<tool_response>')\n" \
    "            and message.content.endswith('</tool_response>')) %}\n" \
    "        {%- set last.query = loop.index0 %}\n" \
    "    {%- endif %}\n" \
    "{%- endfor %}\n" \
    "{%- for message in messages %}\n" \
    "    {%- set content = message.content %}\n" \
    "    {%- if message.role == 'assistant' %}\n" \
    "        {%- set thought = '' %}\n" \
    "        {%- if '</think>' in content %}\n" \
    "            {%- set parts = content.split('</think>') %}\n" \
    "            {%- set thought = parts[0].split('<think>')[-1].strip('\\n') %}\n" \
    "            {%- set content = parts[-1].lstrip('\\n') %}\n" \
    "        {%- endif %}\n" \
    "        {%- if loop.index0 > last.query and (loop.last or thought) %}\n" \
    "            {%- set block = '<think>\\n' + thought + '\\n</think>\\n\\n' %}\n" \
    "            {%- set content = block + content.lstrip('\\n') %}\n" \
    "        {%- endif %}\n" \
    "    {%- endif %}\n" \
    "    {{- '<|im_start|>' + message.role + '\\n' + content + '<|im_end|>\\n' }}\n" \
    "{%- endfor %}\n" \
    "{%- if add_generation_prompt %}\n" \
    "    {{- '<|im_start|>assistant\\n' }}\n" \
    "    {%- if enable_thinking is false %}\n" \
    "        {{- '<think>\\n\\n</think>\\n\\n' }}\n" \
    "    {%- endif %}\n" \
    "{%- endif %}\n"

#define LLAMA_START "{{- '<|begin_of_text|>' }}\n"

#define LLAMA_DATED_SYSTEM \
    "{{- '<|start_header_id|>system<|end_header_id|>\\n\\n' }}\n" \
    "{{- 'Cutting Knowledge Date: December 2023\\nToday Date: 26 Jul 2024\\n\\n' }}\n" \
    "{%- if messages[0].role == 'system' %}\n" \
    "    {{- messages[0].content | trim }}\n" \
    "    {%- set messages = messages[1:] %}\n" \
    "{%- endif %}\n" \
    "{{- '<|eot_id|>' }}\n"

#define LLAMA_MESSAGES \
    "{%- for message in messages %}\n" \
    "    {{- '<|start_header_id|>' + message.role + '<|end_header_id|>\\n\\n' }}\n" \
    "    {{- message.content.strip() + '<|eot_id|>' }}\n" \
    "{%- endfor %}\n" \
    "{%- if add_generation_prompt %}\n" \
    "    {{- '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}\n" \
    "{%- endif %}\n"
/* clang-format on */

static const char *const CHATML_TOKENS[] = {"<|im_start|>", "<|im_end|>", NULL};
static const char *const LLAMA_TOKENS[] = {"<|begin_of_text|>", "<|start_header_id|>",
                                           "<|end_header_id|>", "<|eot_id|>", NULL};

const char *const CHAT_FORMAT_NAMES[] = {[CHAT_AUTO] = "auto",         [CHAT_CHATML] = "chatml",
                                         [CHAT_SMOLLM2] = "smollm2",   [CHAT_QWEN2] = "qwen2",
                                         [CHAT_QWEN3] = "qwen3",       [CHAT_LLAMA3] = "llama3",
                                         [CHAT_LLAMA3_1] = "llama3.1", NULL};

#define SMOLLM2_SYSTEM "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
#define QWEN2_SYSTEM "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."

const ChatFormat CHAT_FORMATS[] = {
    [CHAT_CHATML] = {CHATML, CHATML_TOKENS},
    [CHAT_SMOLLM2] = {CHATML_DEFAULT_SYSTEM(SMOLLM2_SYSTEM) CHATML, CHATML_TOKENS},
    [CHAT_QWEN2] = {CHATML_DEFAULT_SYSTEM(QWEN2_SYSTEM) CHATML, CHATML_TOKENS},
    [CHAT_QWEN3] = {QWEN3, CHATML_TOKENS},
    [CHAT_LLAMA3] = {LLAMA_START LLAMA_MESSAGES, LLAMA_TOKENS},
    [CHAT_LLAMA3_1] = {LLAMA_START LLAMA_DATED_SYSTEM LLAMA_MESSAGES, LLAMA_TOKENS},
};
