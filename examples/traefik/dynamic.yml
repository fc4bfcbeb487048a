# Traefik asks Pegel about every request, and passes those that it admits to the application.
#
#   traefik --entrypoints.web.address=127.0.0.1:8080 --providers.file.filename=dynamic.yml

http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [pegel]
      service: app

  middlewares:
    pegel:
      forwardAuth:
        address: http://127.0.0.1:8082/v1/forward-auth
        trustForwardHeader: false
        maxResponseBodySize: 65536
        # These replace any that the client sent. Some servers read Pegel_User as Pegel-User.
        authResponseHeadersRegex: ^Pegel[-_]

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
