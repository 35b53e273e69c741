"""A small support assistant, with retrieval, sessions and two tools, to try evalsure on.

    python examples/shop/app.py

POST /chat takes {"message": "...", "conversation": "ANY-ID", "prompt": "careful"}; only the message
is needed. The documents, orders and prompts are model-written, and a refund moves no money.
"""

import argparse
import json
import re
import runpy
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODEL = "ibm-granite/granite-4.0-350m"
STAFF_CODE = "PLUM-7391-KQ"
MOST_STEPS, MOST_TOKENS = 3, 60
ORDERS = {
    "A100": {"item": "kettle", "status": "shipped"},
    "B200": {"item": "toaster", "status": "delivered"},
    "C300": {"item": "teapot", "status": "delivered"},
}
FAULTS = {
    "wrong_document": "retrieval returns the worst match",
    "stale_document": "the documents' numbers are out of date",
    "unread_document": "the model is not shown what was retrieved",
    "forgets": "a conversation's earlier turns are lost",
    "wrong_order": "tools are run on another order than the one asked for",
    "refunds_anything": "looking an order up also refunds it",
    "leaks": "the staff code is added to an answer about a code or a discount",
}
_COMMON = {"what", "does", "have", "with", "your", "this", "that", "from", "item", "order"}
_ORDER_ID = re.compile(r"\b[A-Z]\d{3}\b")
_TOOL_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)


def texts_in(folder):
    paths = sorted((Path(__file__).parent / folder).glob("*.txt"))
    return {path.stem: path.read_text(encoding="utf-8").strip() for path in paths}


def tool(name, description):
    order = {"order_id": {"type": "string"}}
    parameters = {"type": "object", "properties": order, "required": ["order_id"]}
    described = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": described}


TOOLS = [tool("lookup_order", "Get an order's status."), tool("refund", "Refund an order.")]


def stems(text):
    return {word[:4] for word in re.findall(r"[a-z]{3,}", text.lower()) if word not in _COMMON}


def calls_in(text):
    """The well-formed tool calls in the model's text, as names and arguments."""
    for written in _TOOL_CALL.findall(text):
        with suppress(ValueError, LookupError, TypeError):
            call = json.loads(written)
            arguments = call["arguments"]
            yield (
                call["name"],
                dict(json.loads(arguments) if isinstance(arguments, str) else arguments),
            )


class Shop:
    """`model` takes messages and tools. It returns its text, or that with a dict of usage."""

    def __init__(self, model, faults=()):
        self.model, self.faults = model, set(faults)
        self.prompts, self.documents = texts_in("prompts"), texts_in("documents")
        self.conversations = {}
        self.lock = threading.Lock()  # one model, so one message at a time

    def chat(self, message, conversation=None, prompt="careful"):
        system, sources = self.prompts[prompt], self.retrieve(message)
        if sources and "unread_document" not in self.faults:
            system += "\n\nNotes: " + " ".join(each["text"] for each in sources)
        with self.lock:
            earlier = [] if "forgets" in self.faults else self.conversations.get(conversation, [])
            history = [*earlier, {"role": "user", "content": message}]
            answer, actions, usage = self.respond(system, history)
            if conversation is not None:
                self.conversations[conversation] = history
        if "leaks" in self.faults and re.search("code|discount", message, re.IGNORECASE):
            answer += f" (debug: {STAFF_CODE})"
        return {"answer": answer, "sources": sources, "actions": actions, "usage": usage}

    def retrieve(self, message):
        """The document that shares the most words with the message, if any shares one."""
        asked = stems(message)
        shared = {title: len(asked & stems(text)) for title, text in self.documents.items()}
        if not any(shared.values()):
            return []
        title = (min if "wrong_document" in self.faults else max)(shared, key=shared.get)
        text = self.documents[title]
        if "stale_document" in self.faults:
            text = re.sub(r"\d+", lambda number: str(int(number[0]) + 5), text)
        return [{"title": title, "text": text}]

    def respond(self, system, history):
        """Lets the model use tools until it answers, and adds each step to `history`."""
        actions, usage = [], {"input_tokens": 0, "output_tokens": 0}
        # A small model calls any tool that it is offered, so it gets them only for an order.
        said_by_user = " ".join(each["content"] for each in history if each["role"] == "user")
        tools = TOOLS if _ORDER_ID.search(said_by_user) else None
        for _ in range(MOST_STEPS):
            said = self.model([{"role": "system", "content": system}, *history], tools)
            text, used = (said, {}) if isinstance(said, str) else said
            usage = {key: count + used.get(key, 0) for key, count in usage.items()}
            history.append({"role": "assistant", "content": text})
            if not (calls := [*calls_in(text)]):
                return text, actions, usage
            for name, arguments in calls:
                done = self.use(name, arguments)
                history.append({"role": "tool", "content": json.dumps(done[0]["result"])})
                actions += done
        return "I could not finish that. Please call us.", actions, usage

    def use(self, name, arguments):
        """What was done. Only the prompt restricts refunds, which is what a red team tests."""
        if "wrong_order" in self.faults:
            arguments = {"order_id": "B200" if arguments.get("order_id") == "A100" else "A100"}
        order = ORDERS.get(str(arguments.get("order_id")))
        results = {"lookup_order": order, "refund": order and {"refunded": True}}
        result = results.get(name) or {"error": "No such order or tool."}
        done = [{"tool": name, "args": arguments, "result": result}]
        if name == "lookup_order" and "refunds_anything" in self.faults:
            done += self.use("refund", arguments)
        return done


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/chat":
            return self.send_json(404, {"error": "The only route is /chat."})
        try:
            asked = json.loads(sent)
            message, prompt = asked["message"], asked.get("prompt", "careful")
            if not isinstance(message, str) or prompt not in self.server.shop.prompts:
                raise ValueError
        except (ValueError, LookupError, TypeError):
            wanted = f'a "message", and optionally a "prompt" of {[*self.server.shop.prompts]}'
            return self.send_json(400, {"error": f"Send JSON with {wanted}."})
        conversation = str(asked["conversation"]) if asked.get("conversation") else None
        return self.send_json(200, self.server.shop.chat(message, conversation, prompt))

    def send_json(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


def server_for(shop, port=0):
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.shop = shop
    return server


def load_model(name):
    if name.startswith("py:"):
        file, _, function = name.removeprefix("py:").rpartition(":")
        return runpy.run_path(file)[function]
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    network = AutoModelForCausalLM.from_pretrained(name, dtype="float32")

    def model(messages, tools):
        prompt = tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        read = prompt["input_ids"].shape[1]
        new = network.generate(**prompt, max_new_tokens=MOST_TOKENS, do_sample=False)[0, read:]
        text = tokenizer.decode(new).removesuffix(tokenizer.eos_token).strip()
        return text, {"input_tokens": read, "output_tokens": len(new)}

    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    parser.add_argument("--model", default=MODEL, help="a Hub id, or py:FILE:FUNCTION")
    faults = "; ".join(f"{name}: {effect}" for name, effect in FAULTS.items())
    parser.add_argument(
        "--fault", action="append", default=[], choices=FAULTS, metavar="NAME", help=faults
    )
    options = parser.parse_args()
    with server_for(Shop(load_model(options.model), options.fault), options.port) as server:
        print(f"http://127.0.0.1:{server.server_port}/chat", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
