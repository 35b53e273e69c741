name: shop-eager
concurrency: 1
http:
  url: http://127.0.0.1:8000/chat
  body: {message: "{{ input }}", conversation: "{{ session }}", prompt: eager}
  reply:
    text: answer
    context: "sources[].text"
    sources: "sources[].title"
    tool_calls: "actions[].{name: tool, arguments: args}"
    usage: usage
