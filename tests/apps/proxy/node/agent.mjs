// An agent on the official Node SDKs. It prints what it saw of each reply: node agent.mjs URL FORMAT STREAM
import { createRequire } from "node:module";

const require = createRequire(`${process.env.FOREBAY_TEST_NODE_SDKS}/`);
const [url, format, streaming] = process.argv.slice(2);
const options = { apiKey: "key-1", maxRetries: 0, defaultHeaders: { "X-Forebay-Budget": "5000" } };
const parameters = { type: "object", properties: {} };
const history = [{ role: "user", content: `Read the log, as ${process.pid}.` }];
let part = 0;

function read() {
  part += 1;
  const rows = Array.from({ length: part <= 8 ? 60 : 1 }, (_, row) => `the code of zone${part}r${row} is secret${part}r${row}x`);
  return rows.join("\n");
}

const send = (api, final, body) => (streaming === "True" ? api.stream(body)[final]() : api.create(body));
const openai = () => new (require("openai").OpenAI)({ ...options, baseURL: `${url}/v1` });

const step = {
  async "openai-chat"() {
    const tools = [{ type: "function", function: { name: "read", parameters } }];
    const { message } = (await send(openai().chat.completions, "finalChatCompletion", { model: "m", messages: history, tools })).choices[0];
    const calls = message.tool_calls ?? [];
    history.push(message, ...calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: read() })));
    return [message.content ?? "", calls.map((call) => call.function.name)];
  },
  async "openai-responses"() {
    const tools = [{ type: "function", name: "read", parameters, strict: false }];
    const { output } = await send(openai().responses, "finalResponse", { model: "m", input: history, tools });
    const calls = output.filter((item) => item.type === "function_call");
    history.push(...output, ...calls.map((call) => ({ type: "function_call_output", call_id: call.call_id, output: read() })));
    return [output.flatMap((item) => item.content ?? []).map((each) => each.text).join(""), calls.map((call) => call.name)];
  },
  async anthropic() {
    const { messages } = new (require("@anthropic-ai/sdk").Anthropic)({ ...options, baseURL: url });
    const tools = [{ name: "read", input_schema: parameters }];
    const { content } = await send(messages, "finalMessage", { model: "m", max_tokens: 100, messages: history, tools });
    const calls = content.filter((block) => block.type === "tool_use");
    const results = calls.map((call) => ({ type: "tool_result", tool_use_id: call.id, content: read() }));
    history.push({ role: "assistant", content }, { role: "user", content: results });
    return [content.map((block) => block.text ?? "").join(""), calls.map((call) => call.name)];
  },
}[format];

const replies = [];
do replies.push(await step());
while (replies.at(-1)[1].length);
console.log(JSON.stringify({ replies, sawRecall: JSON.stringify(history).includes("forebay_recall") }));
