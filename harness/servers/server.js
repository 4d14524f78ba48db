// /wait/N answers after N seconds. With --close, SIGTERM calls server.close().
const http = require("node:http");

const server = http.createServer((request, response) => {
  if (request.url === "/events") {
    response.writeHead(200, { "Content-Type": "text/event-stream" });
    const timer = setInterval(() => response.write("data: 1\n\n"), 500);
    response.on("close", () => clearInterval(timer));
    response.flushHeaders();
    return;
  }
  const seconds = Number(request.url.split("/wait/")[1] ?? 0);
  request.resume().on("end", () => setTimeout(() => response.end("ok"), seconds * 1000));
});
server.listen(process.env.PORT);

if (process.argv.includes("--close")) process.on("SIGTERM", () => server.close());
