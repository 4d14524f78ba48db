# nginx in front of an app in the same pod. It needs the `namespaces` sandbox:
#   lagproof rehearse web.yaml --feature-gate ContainerStopSignals \
#     --client blind --client websocket=/ws --client sse=/events
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: web
  ports:
    - port: 80
      targetPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      os:
        name: linux
      containers:
        - name: nginx
          image: example.invalid/nginx:1
          command: [sh, -c, 'exec nginx -e stderr -c "$PWD/nginx.conf"']
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet:
              path: /ready
              port: 8080
            periodSeconds: 1
          lifecycle:
            # SIGTERM would cut running requests. This field's feature gate is off by default,
            # and then the image needs `STOPSIGNAL SIGQUIT`.
            stopSignal: SIGQUIT
            preStop:
              exec:
                command: [sh, -c, "touch /tmp/draining && sleep 5"]
        - name: app
          image: example.invalid/web:1
          command: [uvicorn, "asgi_app:app", --app-dir, .., --port, "8081"]
          env:
            # Longer than nginx's sleep. nginx cannot end a stream in order, so the app does.
            - name: DRAIN_DELAY
              value: "6"
