// Makes SIGTERM lose no request of a node:http server, or of a framework built on one.
// Times are in seconds. Returns an object whose `draining` a readiness route should heed.
module.exports = function drain(server, { delay, spread = 2, deadline = delay + 20 }) {
  const state = { draining: false };
  const running = new Set();
  const after = (seconds, action) => setTimeout(action, seconds * 1000);
  const mark = (response) => response.headersSent || response.setHeader("Connection", "close");
  const isStream = (response) =>
    response.req.method === "GET" &&
    String(response.getHeader("Content-Type")).startsWith("text/event-stream");

  server.prependListener("request", (_request, response) => {
    if (state.draining) mark(response);
    running.add(response);
    response.on("close", () => running.delete(response));
  });

  function endStream(response) {
    response.on("error", () => {}); // The app may write once more before it sees the close.
    response.end();
  }

  process.on("SIGTERM", () => {
    if (state.draining) return;
    state.draining = true;
    running.forEach(mark);
    after(deadline, () => process.exit(0));
    after(delay, () => {
      const streams = [...running].filter(isStream);
      streams.forEach((each, i) => after((spread * i) / streams.length, () => endStream(each)));
      after(streams.length ? spread + 0.5 : 0, () => {
        [...running].filter(isStream).forEach(endStream);
        server.close(() => process.exit(0)); // From Node 19 on, this closes idle connections.
      });
    });
  });
  return state;
};
