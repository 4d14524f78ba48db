apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector:
    app: shop
  ports:
    - port: 80
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      containers:
        - name: shop
          image: example.invalid/shop:1
          command: [uvicorn, "app:app", --host, 0.0.0.0, --port, $(PORT)]
          ports:
            - name: http
              containerPort: 8000
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 1
          env:
            - name: PORT
              value: "8000"
            # The sleep moves only new connections. This moves the kept-alive ones.
            - name: LINGER_SECONDS
              value: "2"
          # Keep serving until every node has removed its route to this pod.
          lifecycle:
            preStop:
              sleep:
                seconds: 4
